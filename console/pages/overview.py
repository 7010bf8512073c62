from holdshort.console.screens import Request, Screen, page


@page()
def show(request: Request) -> Screen:
    return Screen("base.html")
