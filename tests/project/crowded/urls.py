from config.urls import urlpatterns
from django.contrib import messages
from django.http import HttpResponse
from django.urls import include, path
from shop.views import orders


def notices(request):
    """Adds one of the project's own messages, or shows those that wait."""
    if request.method == "POST":
        messages.warning(request, request.POST["text"])
        return HttpResponse()
    return HttpResponse(" ".join(map(str, messages.get_messages(request))))


urlpatterns = [
    path("api/", include(([path("", orders, name="api-root")], "api"))),
    path("notices/", notices),
    *urlpatterns,
]
