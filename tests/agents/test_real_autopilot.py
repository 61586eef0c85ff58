from datetime import datetime

import pytest

from tests import clis
from tests.agents.autopilot import pilot
from tests.agents.live_agent_server import LiveAgentServer
from tests.agents.model import INPUT_TOKENS, OUTPUT_TOKENS

pytestmark = [pytest.mark.isolated(install=clis.install), pytest.mark.installs]
OTHERS = [pytest.param(cli, marks=pytest.mark.slow) for cli in ("codex", "opencode", "dsh")]
MODELS = {"claude": "chosen", "codex": "made-up", "dsh": "deepseek-v4-flash", "opencode": "scripted/chosen"}


@pytest.mark.parametrize("cli", ["claude", *OTHERS])
def test_a_real_agent_takes_a_pack_to_its_final_and_sleeps_through_each_measurement(tmp_path, cli):
    with LiveAgentServer(tmp_path) as live_agent_server:
        live_agent_server.profile("pilot", cli, model=MODELS[cli])
        which = ("--directory", "campaign")
        flags = ("--session", live_agent_server.session, "--rounds", 2, "--max-pairs", 10, "--warmups", 0)
        campaign = live_agent_server.lab.run("benchmarks", "session", "start", "moe-forward", *which, *flags)["id"]
        live_agent_server.model.play(campaign, pilot(campaign))
        live_agent_server.until(
            {"id": live_agent_server.lab.run("campaign", "auto", *which, "--agent", "pilot")["pilot_task_id"]},
            "completed",
        )

        attempts = live_agent_server.get(f"/api/campaigns/{campaign}/attempts")
        reasons = ["quality_rejected", "nonzero_exit", "gain_established", "gain_established"]
        assert [attempt["assessment"]["reason"] for attempt in attempts] == reasons
        for attempt in attempts:
            steps = live_agent_server.get(f"/api/campaigns/{campaign}/attempts/{attempt['id']}/steps")
            began, ended = (
                datetime.fromisoformat(at).timestamp() for at in (steps[0]["startedAt"], attempt["settledAt"])
            )
            assert not [request for request in live_agent_server.model.requests if began < request.at < ended]
        requests = [attempt["usage"]["inputTokens"] // INPUT_TOKENS for attempt in attempts]
        assert requests == [4, 4, 4, 14]
        each = 4 * (INPUT_TOKENS + OUTPUT_TOKENS)
        assert f'"y": [{each}, {2 * each}]' in live_agent_server.browser.get(f"/campaigns/{campaign}").text
        (outcome,) = live_agent_server.get("/api/benchmarks/moe-forward/results")["comparisons"][0]["outcomes"]
        assert (outcome["agent"], outcome["passed"]) == (cli, 1)
