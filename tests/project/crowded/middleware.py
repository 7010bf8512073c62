from django.http import HttpResponse


def guard(get_response):
    def middleware(request):
        if "blocked" in request.COOKIES or request.path == "/ops/workers/":
            return HttpResponse(status=418)
        response = get_response(request)
        response["Seen-User"] = request.user._meta.label if request.user.is_authenticated else ""
        return response

    return middleware
