from django.urls import path
from django.views.generic import RedirectView

from holdshort.console.governance import alert_rules, alerts, channels, people, policies, policy_files

urlpatterns = [
    path("alerts/", alerts.show),
    path("alerts/acknowledge/", alerts.acknowledge),
    path("alerts/rules/new/", alert_rules.edit),
    path("alerts/rules/preview/", alert_rules.preview),
    path("alerts/rules/save/", alert_rules.save),
    path("alerts/rules/<key>/", alert_rules.edit),
    path("alerts/rules/<key>/delete/", alert_rules.delete),
    path("policies/", policies.show),
    path("policies/new/", policies.edit),
    path("policies/preview/", policies.preview),
    path("policies/save/", policies.save),
    path("policies/export/", policy_files.export),
    path("policies/import/", policy_files.import_),
    path("policies/import/preview/", policy_files.preview),
    path("policies/<key>/", policies.edit),
    path("policies/<key>/delete/", policies.delete),
    path("settings/", RedirectView.as_view(url="/settings/users/")),
    path("settings/users/", people.users),
    path("settings/user/", people.edit_user),
    path("settings/user/save/", people.save_user),
    path("settings/groups/", people.groups),
    path("settings/tokens/", people.list_tokens),
    path("settings/tokens/add/", people.add_token),
    path("settings/tokens/<int:id>/revoke/", people.revoke_token),
    path("settings/password/", people.password),
    path("settings/password/change/", people.change_password),
    path("settings/channels/", channels.show),
    path("settings/channels/new/", channels.edit),
    path("settings/channels/save/", channels.save),
    path("settings/channels/<key>/", channels.edit),
    path("settings/channels/<key>/test/", channels.test),
    path("settings/channels/<key>/delete/", channels.delete),
]
