"""Where campaigns stand, and what they have recorded."""

from typing import Literal

from pydantic import Field

from apps.api.declare import operation
from apps.campaigns.arguments import PatchArguments
from apps.schemas import Arguments, Line

ONE = "campaigns/<campaign>"


@operation(f"GET {ONE}", verdict=True, tool="campaigns/campaign_status", command="campaign status")
class GetCampaign(Arguments):
    """Where a campaign stands, with its newest assessment, and what to do next.

    MCP: While attempts are pending, this waits for them.
    """

    attempt_id: Line | None = Field(None, description="Show this attempt, and wait for it alone.")


@operation("GET campaigns", role="user", tool="campaigns/campaign_list", command="campaign list")
class ListCampaigns(Arguments):
    """Your campaigns, newest first."""

    session: Line | None = Field(None, description="Only those of this Session.")
    state: Literal["active", "blocked", "completed"] | None = None


@operation(f"GET {ONE}/history", tool="campaigns/campaign_history", rows=50, command="campaign history")
class ListHistory(Arguments):
    """Each round's hypothesis, parent, verdict and gain, and the final's, oldest first."""


@operation(f"GET {ONE}/attempts")
class ListAttempts(Arguments):
    """Its checks, profiles, rounds and final."""


@operation(f"GET {ONE}/attempts/<attempt>/steps")
class ListSteps(Arguments):
    """Each command that an attempt ran, with its output."""


@operation(f"GET {ONE}/export")
class ExportCampaign(PatchArguments):
    """The best candidate as a patch against the baseline, and whether the final has passed it."""


@operation(tool="campaigns/campaign_export", subject="campaign", read_only=True)
class ExportInPages(PatchArguments):
    """The best candidate as a patch against the baseline, for `git apply`. A long one comes in pages."""

    offset: int = Field(0, ge=0, le=10**9)


@operation(f"GET {ONE}/patch", page=True)
class GetPatch(PatchArguments):
    """The best candidate as a file, for `git apply`."""


@operation(f"GET {ONE}/evidence", page=True)
class GetEvidence(Arguments):
    """The campaign's folder as .tar.gz, for `campaign verify`."""


@operation(f"GET {ONE}/report", media_type="text/html", page=True)
class GetReport(Arguments):
    """The offline report: one HTML file."""
