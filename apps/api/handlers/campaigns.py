from apps.api.calls import Call, Page
from apps.api.files import File
from apps.api.handlers.markers import markers_for
from apps.api.handlers.verdicts import for_caller, shorten, task_of, wait_for_verdict
from apps.api.operations import campaigns as ops
from apps.campaigns import access, status
from apps.campaigns.attempts import autopilot, compare, consult, optimize, resume, submit
from apps.campaigns.models import Campaign
from apps.campaigns.reports import pull_request
from apps.campaigns.schemas import Branch, Delivered, Run, Shipment, Status
from apps.campaigns.setup import start
from apps.campaigns.setup.starter import Scaffolded
from apps.campaigns.storage import export, proposals
from apps.schemas import Arguments


class RunForAgent(Run):
    receipt_marker: str | None


def optimize_repo(call: Call[ops.OptimizeRepo]) -> Status:
    check = optimize.start_and_check(call.caller, call.arguments, task_of(call))
    return wait_for_verdict(call, check.campaign, check, with_settings=True)


def scaffold_campaign(call: Call[ops.ScaffoldCampaign]) -> Scaffolded:
    return start.scaffold(call.caller, call.arguments)


def start_campaign(call: Call[ops.StartCampaign]) -> Status:
    return status.report(start.start(call.caller, start.read_arguments(call.caller, call.data, call.spell)))


def check_campaign(call: Call[ops.CheckCampaign], campaign: Campaign) -> Status:
    return wait_for_verdict(call, campaign, submit.submit_check(call.caller, campaign, call.arguments, task_of(call)))


def submit_round(call: Call[ops.SubmitRound], campaign: Campaign) -> Status:
    return wait_for_verdict(call, campaign, submit.submit_round(call.caller, campaign, call.arguments, task_of(call)))


def submit_final(call: Call[ops.SubmitFinal], campaign: Campaign) -> Status:
    return wait_for_verdict(call, campaign, submit.submit_final(call.caller, campaign, call.arguments, task_of(call)))


def profile_campaign(call: Call[ops.ProfileCampaign], campaign: Campaign) -> Status:
    return wait_for_verdict(call, campaign, submit.submit_profile(call.caller, campaign, call.arguments, task_of(call)))


def create_branch(call: Call[ops.CreateBranch], campaign: Campaign) -> Branch:
    return proposals.branch(call.caller, campaign, call.arguments)


def get_proposal(call: Call[ops.GetProposal], campaign: Campaign) -> Shipment:
    return proposals.ship(call.caller, campaign, call.arguments.round, with_commits=call.arguments.commits)


def get_markdown(call: Call[ops.GetMarkdown], campaign: Campaign) -> File:
    attempt = export.chosen(campaign, call.arguments.round)
    text = pull_request.markdown(campaign, attempt, proved=export.is_proved(campaign, attempt))
    return File.of(f"{campaign.id}.md", text.encode())


def resume_campaign(call: Call[ops.ResumeCampaign], campaign: Campaign) -> Status:
    return for_caller(call, resume.resume(call.caller, campaign, call.arguments))


def recover_campaign(call: Call[ops.RecoverCampaign], campaign: Campaign) -> Status:
    resume.recover(call.caller, campaign)
    return for_caller(call, status.report(campaign, to=call.caller))


def deliver_knowledge(call: Call[ops.DeliverKnowledge], campaign: Campaign) -> Delivered:
    return consult.deliver(call.caller, campaign, call.arguments)


def engage_autopilot(call: Call[ops.EngageAutopilot], campaign: Campaign) -> Status:
    autopilot.engage(call.caller, campaign, call.arguments)
    return for_caller(call, status.report(campaign))


def compare_commands(call: Call[ops.CompareCommands]) -> Run:
    return wait_for_run(call, compare.compare(call.caller, call.arguments, task_of(call)).campaign)


def get_run(call: Call[ops.GetRun], run: Campaign) -> Run:
    return wait_for_run(call, run)


def list_runs(call: Call[ops.ListRuns]) -> Page[Run]:
    return Page(access.find_runs(call.caller, call.arguments.session), describe_all=compare.describe_each)


def wait_for_run(call: Call[Arguments], run: Campaign) -> Run:
    status.wait_briefly(run, call.wait_seconds)
    reply, task = compare.describe(access.get_run(call.caller, run.id)), task_of(call)
    if call.tool:
        shorten(reply.assessment)
    awaited = task.awaited.filter(target_id=reply.attempt_id).first() if task and reply.verdict else None
    return RunForAgent(**dict(reply), receipt_marker=markers_for(call)(awaited)) if awaited else reply
