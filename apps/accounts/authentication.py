from drf_spectacular.authentication import TokenScheme
from rest_framework import authentication, exceptions

from apps.accounts import tokens
from apps.accounts.models import Token, User
from apps.accounts.users import Caller


class BearerAuthentication(authentication.TokenAuthentication):
    keyword = "Bearer"

    def authenticate_credentials(self, key: str) -> tuple[User, Caller]:
        return self.authenticate_token(key, Token.Purpose.API)

    def authenticate_token(self, key: str, purpose: Token.Purpose) -> tuple[User, Caller]:
        token = tokens.authenticate(key, purpose)
        if token is None:
            raise exceptions.AuthenticationFailed(
                "This token is unknown, expired or revoked. `sciencediscovery token create` makes a new one."
            )
        return token.user, Caller(
            token.user,
            token_id=token.id,
            token_project_id=token.project_id,
            experiment_mcp=token.experiment_mcp,
            may_administer=token.may_administer,
            experiments_barred=purpose == Token.Purpose.AGENT and not token.experiment_mcp,
        )


class BearerScheme(TokenScheme):  # type: ignore[no-untyped-call]
    target_class = "apps.accounts.authentication.BearerAuthentication"
    name = "bearerToken"
