"""The route that downloads an attachment."""

from django.http import StreamingHttpResponse

from holdshort.approvals.gates import attachment_queries
from holdshort.console.api.router import Request, Router
from holdshort.console.http import downloads

router = Router()

_FILE = {"description": "The file, with its own media type", "content": {"*/*": {}}}


@router.get("/attachments/{id}", openapi_extra={"responses": {200: _FILE}})
def download_attachment(request: Request, id: str) -> StreamingHttpResponse:
    """Downloads an attachment, after checking it against the hash that the journal has."""
    return downloads.attachment(request, *attachment_queries.open_file(request.auth, id))
