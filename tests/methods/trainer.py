"""The steps of a Biomni-R0 workflow, each by its own actor."""

import csv
import json

import httpx

from tests import sample
from tests.methods.cast import EXAMPLES

EXAMPLE = EXAMPLES / "biomni-r0"


def rows_of(split):
    with (EXAMPLE / "splits" / f"{split}.csv").open() as file:
        return list(csv.DictReader(file))


def held_out_words():
    """The labels and inputs of held-out tasks that are too long to turn up by chance."""
    cells = {row[name] for split in ("validation", "test") for row in rows_of(split) for name in ("label", "sequence")}
    return {cell for cell in cells if len(cell) >= 12}


def leaked(*target_ids):
    text = json.dumps(target_ids)
    return {word for word in held_out_words() if word in text}


def ask(deployment, row=None):
    """What the served process itself answers."""
    row = row or rows_of("train")[0]
    asked = {name: row[name] for name in ("question", "sequence")}
    return httpx.get(deployment["address"], params=asked, trust_env=False).raise_for_status().json()


def is_gone(deployment):
    try:
        ask(deployment)
    except httpx.TransportError:
        return True
    return False


class Trainer:
    def __init__(self, cast):
        self.cast, self.recipe = cast, cast.curator.read_training_recipe()
        self.base, self.named = self.recipe["basePolicyHash"], {"recipeId": self.recipe["recipeId"]}
        self.plan_id = self.plan()

    def plan(self, **plan):
        return self.cast.curator.create_training_plan(**self.named, plan=plan)["planId"]

    def evaluate(self, policy, split="validation"):
        """Its job, once that has ended."""
        actor = self.cast.evaluator
        return actor.finish(actor.evaluate_policy(policyHash=policy, splitId=split, planId=self.plan_id))

    def score(self, policy, split="validation"):
        return self.evaluate(policy, split)["receipt"]["result"]["score"]

    def roll_out(self, policy=None, tasks=("split:train",), **plan):
        asked = {"policyHash": policy or self.base, "taskIds": list(tasks), "planId": self.plan(**plan)}
        return self.cast.rollout.collect_trajectories(**asked)

    def reward(self, rollout):
        manifest, reward = rollout["trajectoryManifestId"], self.recipe["reward"]["rewardRecipeId"]
        return self.cast.reward.score_trajectories(trajectoryManifestId=manifest, rewardRecipeId=reward)

    def gather(self, policy=None, **plan):
        """The arguments of submit_training."""
        rollout = self.cast.rollout.result(self.roll_out(policy, **plan))
        rewards = self.cast.reward.result(self.reward(rollout))
        manifests = {name: rewards[name] for name in ("trajectoryManifestId", "rewardManifestId")}
        return {**self.named, "basePolicyHash": policy or self.base, **manifests}

    def train(self, policy=None, **plan):
        """Its job, once that has ended."""
        return self.cast.trainer.finish(self.cast.trainer.submit_training(**self.gather(policy, **plan)))

    def checkpoint(self, policy=None, **plan):
        """The arguments of deploy_checkpoint."""
        registered = self.cast.trainer.register_checkpoint(trainingJobReceiptId=self.train(policy, **plan)["receiptId"])
        return {name: registered[name] for name in ("checkpointHash", "authorizationId")}

    def deploy(self, checkpoint):
        return self.started(self.cast.deployer.deploy_checkpoint(**checkpoint)["deploymentId"])

    def started(self, deployment_id):
        """Its report, once it serves or has failed."""

        def settled():
            self.cast.work(self.cast.deployer.get_deployment(deploymentId=deployment_id)["jobId"])
            return (now := self.cast.deployer.get_deployment(deploymentId=deployment_id))["state"] != "starting" and now

        return sample.eventually(settled, 240, self.cast.pause)

    def promotion(self, checkpoint, evaluation=None):
        """The arguments of promote_checkpoint."""
        policy = checkpoint["checkpointHash"]
        receipt = (evaluation or self.evaluate(policy))["receiptId"]
        return {"checkpointHash": policy, "evaluationReceiptId": receipt, "policyId": "clear-gain"}

    def state(self):
        return self.cast.evaluator.get_state()["state"]
