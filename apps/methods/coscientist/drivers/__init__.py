from apps.errors import NotFound, Unavailable
from apps.methods.contract.coscientist import ROBOT, SIMULATOR, TABLE, Config
from apps.methods.coscientist.drivers.interface import Driver
from apps.methods.coscientist.drivers.robot import RobotDriver
from apps.methods.coscientist.drivers.simulator import SimulatorDriver
from apps.methods.coscientist.drivers.table import TableDriver
from apps.methods.models import Scope
from apps.methods.protocol.call import Call

DRIVERS: dict[str, type[Driver]] = {TABLE: TableDriver, SIMULATOR: SimulatorDriver, ROBOT: RobotDriver}


def every(scope: Scope) -> dict[str, Driver]:
    devices = Call(scope).config(Config).devices
    return {name: DRIVERS[device.driver](scope, name, device) for name, device in devices.items()}


def of(scope: Scope, device_id: str) -> Driver:
    if not (known := every(scope)):
        raise Unavailable("not_configured", "The scope declares no device.")
    if device_id not in known:
        raise NotFound("device_not_found", f"The scope's devices are: {', '.join(known)}.")
    return known[device_id]
