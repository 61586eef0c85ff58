"""A device's remaining supplies, which runs use up over the scope's whole life."""

from collections.abc import Mapping

from apps.methods.coscientist.drivers.interface import Driver
from apps.methods.coscientist.records import Stock


def left(driver: Driver) -> dict[str, float]:
    used = _stock(driver).used
    return {name: round(supply.amount - used.get(name, 0), 6) for name, supply in driver.device.supplies.items()}


def take(driver: Driver, amounts: Mapping[str, float]) -> None:
    stock = _stock(driver)
    stock.used |= {name: stock.used.get(name, 0) + amount for name, amount in amounts.items()}
    stock.save(driver.scope)


def give_back(driver: Driver, amounts: Mapping[str, float]) -> None:
    take(driver, {name: -amount for name, amount in amounts.items()})


def _stock(driver: Driver) -> Stock:
    return Stock.find(driver.scope, driver.id) or Stock(id=driver.id)
