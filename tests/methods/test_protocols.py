"""What is read from an Opentrons protocol's source, and from what the real simulator says of it."""

import tomllib

import pytest

from apps.methods.contract.coscientist import Config
from apps.methods.coscientist.rules import vetting
from apps.methods.coscientist.rules.commands import Analysis
from apps.methods.coscientist.rules.liquids import Trace
from tests.methods import simulator
from tests.methods.cast import EXAMPLES
from tests.methods.simulator import DILUTION, METHOD, protocol

OT2 = Config.parse(tomllib.loads((EXAMPLES / METHOD / "scope.toml").read_text())).devices["ot2"]
AIR_GAP = 'pipette.transfer(100, stock["A2"], plate["A1"], air_gap=20, blow_out=True)'
PROTOCOLS = {
    "serial": protocol(
        'pipette.distribute(100, stock["A1"], plate.rows()[0][:2])',
        'pipette.transfer(100, stock["A2"], plate["A1"], mix_after=(2, 50))',
        'pipette.transfer(100, plate["A1"], plate["A2"])',
    ),
    "air_gap": protocol(AIR_GAP),
    "newer_air_gap": protocol(AIR_GAP, level="2.24"),
    "eight": protocol('pipette.transfer(50, stock["A2"], plate["A1"])').replace("single", "multi"),
    "careless": protocol(
        'pipette.transfer(400, stock["A1"], plate["A1"])',
        'pipette.transfer(50, stock["A3"], plate["A2"])',
        'pipette.transfer(50, stock["A2"], stock["A1"])',
    ),
    "heated": protocol(
        'protocol.load_module("temperature module gen2", 4).set_temperature(90)',
        'protocol.load_module("magnetic module gen2", 6).engage(height_from_base=5)',
        'shaker = protocol.load_module("heaterShakerModuleV1", 10)',
        "shaker.close_labware_latch()",
        "shaker.set_and_wait_for_shake_speed(500)",
    ),
    "moved": protocol("protocol.move_labware(plate, 5)"),
    "old": protocol(AIR_GAP, level="2.13"),
}


@pytest.mark.installs
@pytest.mark.xdist_group("opentrons")
class TestWithTheSimulator:
    @pytest.fixture(scope="class")
    @classmethod
    def said(cls):
        found = simulator.analyses(**PROTOCOLS)
        return {name: Analysis.model_validate_json(text).rehearsal() for name, text in found.items()}

    def trace(self, rehearsal):
        assert rehearsal.diagnostics == []
        return Trace(rehearsal.steps, rehearsal.deck, OT2.supplies)

    def test_a_serial_dilution_is_followed_from_well_to_well(self, said):
        trace = self.trace(said["serial"])
        assert trace.contents("3:A1") == {"water_ul": 50, "dye_ul": 50, "total_ul": 100}
        assert trace.contents("3:A2") == {"water_ul": 150, "dye_ul": 50, "total_ul": 200}
        assert (trace.used, trace.problems) == ({"tips": 3, "water": 220, "dye": 100}, {})  # 20 µL go to the bin

    @pytest.mark.parametrize("name", ["air_gap", "newer_air_gap"])
    def test_air_is_no_liquid(self, said, name):
        trace = self.trace(said[name])
        assert (trace.contents("3:A1")["total_ul"], trace.used["dye"]) == (100, 100)

    def test_eight_channels_fill_a_column(self, said):
        trace = self.trace(said["eight"])
        assert (trace.contents("3:H1")["dye_ul"], trace.used) == (50, {"tips": 8, "dye": 400})

    def test_what_the_simulator_lets_pass_is_still_found(self, said):
        found = [("well_overflow", "3:A1"), ("supply_unknown", "2:A3"), ("supply_spoilt", "2:A1")]
        assert list(self.trace(said["careless"]).problems) == found

    def test_a_modules_setting_is_a_parameter(self, said):
        found = {step.place: step.values for step in said["heated"].steps if step.values}
        assert (found, said["heated"].diagnostics) == ({"4": {"temperature_c": 90}, "10": {"speed_rpm": 500}}, [])

    def test_what_cannot_be_followed_does_not_compile(self, said):
        assert [said[name].diagnostics[0].code for name in ("moved", "old")] == [
            "unsupported_step",
            "unsupported_protocol",
        ]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("import os", "os."),
        ("from opentrons import execute", "opentrons.execute"),
        ("open('notes.txt')", "the name open"),
        ("protocol._core", "the attribute _core"),
        ("protocol.is_simulating()", "the attribute is_simulating"),
        ("pipette.mix(", "never closed"),
    ],
)
def test_a_protocol_keeps_to_the_protocol_api(line, named):
    (found,) = vetting.objections(code := protocol(line))
    assert (named in found.message, found.line) == (True, len(code.splitlines()))


def test_the_usual_imports_and_a_file_from_windows_are_let_through():
    imports = "import math\nfrom opentrons import protocol_api, types\nfrom opentrons.types import Point\n"
    code = imports + DILUTION.replace("run(protocol)", "run(protocol: protocol_api.ProtocolContext)")
    code = "\ufeff# -*- coding: utf-8 -*-\n" + code.replace("\n", "\r\n")
    assert vetting.hidden_characters(code) + vetting.objections(code) == []
