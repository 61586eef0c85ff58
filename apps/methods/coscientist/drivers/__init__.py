"""The drivers of a scope's devices."""

from apps.methods.contract import checking
from apps.methods.contract.coscientist import ROBOT, SIMULATOR, TABLE, Config
from apps.methods.coscientist.drivers.interface import Driver
from apps.methods.coscientist.drivers.robot import RobotDriver
from apps.methods.coscientist.drivers.simulator import SimulatorDriver
from apps.methods.coscientist.drivers.table import TableDriver
from apps.methods.models import Scope

DRIVERS: dict[str, type[Driver]] = {TABLE: TableDriver, SIMULATOR: SimulatorDriver, ROBOT: RobotDriver}


def every(scope: Scope) -> dict[str, Driver]:
    devices = scope.config_as(Config).devices
    return {name: DRIVERS[device.driver](scope, name, device) for name, device in devices.items()}


def of(scope: Scope, device_id: str) -> Driver:
    return checking.declared(every(scope), device_id, "device")
