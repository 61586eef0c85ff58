"""Train the example on real and on shuffled rewards, as a workflow and its operator would."""

import contextlib

from tests import sample
from tests.lab import sign_in
from tests.methods.cast import bridged
from tests.methods.trainer import Trainer, ask, is_gone, leaked, rows_of


@contextlib.contextmanager
def leaving_nothing_served(cast, server):
    """Executions outlive the server, so they are ended before it is."""
    jobs = f"/api/scopes/{cast.issued['id']}/jobs"

    def cancel_live():
        live = [job for job in server.http.get(jobs).json()["results"] if not job["endedAt"]]
        return [server.http.post(f"{jobs}/{job['jobId']}/cancel") for job in live]

    try:
        yield
    finally:
        sample.eventually(lambda: not cancel_live(), 120, 0.3)


def biomni(server, page, seed=0):
    """Gives the scores."""
    with bridged(server, "biomni-r0") as cast, leaving_nothing_served(cast, server):
        trainer = Trainer(cast)
        scores = {"base": trainer.score(trainer.base)}

        def grant_and_deploy(checkpoint, warning):
            assert cast.deployer.refused("deploy_checkpoint", **checkpoint) == ("blocked", "authorization_pending")
            page.goto(f"{server.url}/authorizations/{checkpoint['authorizationId']}")
            page.get_by_text(checkpoint["checkpointHash"]).wait_for()
            assert page.get_by_text(warning).is_visible()
            page.get_by_role("button", name="Grant").click()
            page.get_by_role("button", name="Revoke").wait_for()
            deployment = trainer.deploy(checkpoint)
            assert deployment["loadedHash"] == ask(deployment)["loadedHash"] == checkpoint["checkpointHash"]
            return deployment

        # It goes first, so that it has only the base to beat, and the mildest test.
        control = trainer.checkpoint(seed=seed, control="shuffled-rewards")
        refusal = cast.evaluator.send("promote_checkpoint", **trainer.promotion(control))["data"]
        assert (refusal["code"], refusal["verdict"]["comparedWith"]) == ("not_accepted", trainer.base)
        scores["control"] = refusal["verdict"]["score"]

        chosen = trainer.checkpoint(seed=seed)
        assert len({trainer.base, control["checkpointHash"], chosen["checkpointHash"]}) == 3
        sign_in(page, f"{server.lab.run('link')['sign_in_url']}?next=/scopes")
        first = grant_and_deploy(chosen, "Not evaluated yet")
        scores["trained"] = trainer.score(chosen["checkpointHash"])
        assert scores["trained"] > max(scores["base"], scores["control"]) + 0.4
        # Asked of the served process, and judged here: the rise does not rest on the server's word.
        assert sum(ask(first, row)["answer"] == row["label"] for row in rows_of("validation")[:12]) >= 9
        verdict = cast.evaluator.promote_checkpoint(**trainer.promotion(chosen))["verdict"]
        assert 0.05 < verdict["gainLowerBound"] < verdict["gain"]

        mistake = grant_and_deploy(control, "This is a control")
        assert mistake["rollbackHash"] == chosen["checkpointHash"]
        sample.eventually(lambda: is_gone(first), pause=0.2)
        asked = server.lab.run("methods", "scope", "roll-back", "--scope-id", cast.issued["scope_id"])
        restored = trainer.started(asked["id"])
        assert ask(restored)["loadedHash"] == chosen["checkpointHash"] == trainer.state()["promotedHash"]

        final = trainer.score(chosen["checkpointHash"], "test")
        assert final > scores["base"] + 0.4
        page.goto(cast.issued["url"])
        assert page.locator("p.big").inner_text() == f"{final:.3f}"
        page.locator(".scatterlayer path.js-line").first.wait_for()
        assert page.locator("svg.graph path.sub").count() == 1
        assert cast.deployer.export_evidence(selection=[chosen["checkpointHash"], restored["id"]])["entries"] == 2

        assert cast.check_evidence() > 30
        fetched = [server.http.get(uri, headers=cast.headers(actor)).text for uri, (actor, _) in cast.evidence.items()]
        assert not leaked(cast.replies, fetched)
    assert all(map(is_gone, (mistake, restored)))
    return scores | {"bound": verdict["gainLowerBound"], "test": final}
