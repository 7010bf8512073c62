"""The settings pages for notification channels and the delivery log."""

from django.http import HttpResponse
from django.urls import reverse

from holdshort.approvals import channel_usage
from holdshort.approvals.access.permissions import Permission
from holdshort.approvals.notifications import channels, outbox
from holdshort.approvals.notifications.models import DeliveryStatus
from holdshort.console.forms.base import VersionForm
from holdshort.console.forms.channels import ChannelChangeForm, NewChannelForm
from holdshort.console.http.decorators import SAME_FOR_ROLE, PageResponse, Request, back, done, form, page
from holdshort.console.http.templates import render
from holdshort.console.views import confirmation
from holdshort.runs.enums import SYSTEM
from holdshort.runs.errors import Conflict
from holdshort.runs.queries import pagination


@page()
def show(request: Request) -> PageResponse:
    status = next((status for status in DeliveryStatus if status == request.GET.get("status")), None)
    log, uses = outbox.log(request.user, channel=request.GET.get("channel", ""), status=status), channel_usage.uses()
    listed = list(channels.listed(request.user))
    context = {
        "channels": [(channel, uses.get(channel.name, [])) for channel in listed],
        "names": [("", "Every channel"), *((channel.name, channel.name) for channel in listed)],
        "statuses": [("", "Every status"), *((status, status.capitalize()) for status in DeliveryStatus)],
        "page": pagination.page(log, outbox.NEWEST_FIRST, cursor=request.GET.get("cursor"), limit=30),
    }
    return PageResponse("settings/channels.html", context, watches=[SYSTEM], cache_key=SAME_FOR_ROLE)


@page(Permission.ADMINISTER)
def edit(request: Request, key: str = "") -> PageResponse:
    channel = channels.find(request.user, key) if key else None
    return PageResponse("settings/channel.html", {"channel": channel}, watches=())


@form(Permission.ADMINISTER)
@confirmation.confirmable("Replace it with mine")
def save(request: Request) -> HttpResponse:
    if request.POST.get("key"):
        channel = channels.change(request.user, **ChannelChangeForm.read(request))
    else:
        channel = channels.add(request.user, **NewChannelForm.read(request))
    if not channel.secret:
        return done(request, reverse("holdshort:channels"), f"The channel “{channel.name}” is saved. Send it a test.")
    # The secret goes in this response, since a flash message would pass through a cookie.
    response = render(request, "settings/channel_secret.html", {"channel": channel})
    response["Cache-Control"] = "no-store"
    return response


@form(Permission.ADMINISTER)
def test(request: Request, key: str) -> HttpResponse:
    delivery = channels.test(request.user, key)
    if delivery.error:
        raise Conflict(f"The test was not delivered. {delivery.error}")
    return done(request, back(request, reverse("holdshort:channels")), f"The test was sent to “{delivery.channel}”.")


@form(Permission.ADMINISTER)
@confirmation.confirmable("Delete it anyway")
def delete(request: Request, key: str) -> HttpResponse:
    channel_usage.delete(request.user, key, **VersionForm.read(request))
    return done(request, reverse("holdshort:channels"), "The channel is deleted.")
