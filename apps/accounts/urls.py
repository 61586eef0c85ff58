from django.contrib.auth import views as auth_views
from django.urls import path

from apps.accounts import views

urlpatterns = [
    path("sign-in", auth_views.LoginView.as_view(template_name="accounts/sign_in.html"), name="sign-in"),
    path("sign-in/<slug:secret>", views.sign_in_by_link, name="sign-in-link"),
    path("sign-out", auth_views.LogoutView.as_view(), name="sign-out"),
    path("account", views.account, name="account"),
    path("account/password", views.PasswordView.as_view(), name="password"),
    path("account/tokens/<slug:token_id>/revoke", views.revoke_token, name="revoke-token"),
]
