from holdshort.console.api.routing import Router

router = Router()
