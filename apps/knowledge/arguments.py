from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from apps.schemas import AnySpelling, Arguments, Line, Text

Method = Literal["lexical", "semantic", "hybrid"]


class AddArguments(Arguments):
    name: Line = Field(description="With its ending. A document of the same name becomes an earlier version.")
    source: Annotated[Text, StringConstraints(strip_whitespace=True, max_length=2000)] = Field(
        "", description="Where it is from, such as an address or a citation."
    )
    version: Line | None = Field(None, description="By default 1, 2 and so on.")


class SearchArguments(Arguments):
    query: Annotated[Text, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
    limit: Annotated[int, Field(ge=1, le=50, description="The most passages.")] = 5
    relevance_method: Annotated[Method, AnySpelling] = "hybrid"
