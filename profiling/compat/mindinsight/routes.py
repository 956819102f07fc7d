"""HTTP for the replies: arguments in, JSON out, errors included."""

import logging
from collections.abc import Callable, Sequence
from http import HTTPMethod
from pathlib import Path

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from . import errors, replies
from .errors import ApiError
from .folders import decoded_again, profile_files

_PROFILE_ROUTES = "mindinsight/profile/"
_NAMES = ("minddata_op", "queue_info", "process_summary", "devices")

_log = logging.getLogger(__name__)


def mindinsight_routes(
    roots: Callable[[], Sequence[Path]], generation: int = 1, base_path: str = ""
) -> list[BaseRoute]:
    """Everything under `/v1/`, so that an unknown route gets a JSON 404 and not the dashboard.

    `roots` gives the served folders, and is asked on each request. `generation` is 1 for
    MindInsight up to 1.5, and 2 for later versions.
    """
    if generation not in (1, 2):
        raise ValueError(f"MindInsight's API has generations 1 and 2, not {generation}")

    # Not async: Starlette then runs it in a thread, and a large file holds up no other request.
    def answer(request: Request) -> Response:
        try:
            return _json(_body(request, roots, generation), 200)
        except ApiError as error:
            return _json(error.body, error.status)
        except Exception:
            _log.exception("%s failed", request.url.path)
            return _json(ApiError(errors.SYSTEM_ERROR, "System error.").body, 500)

    prefix = f"/{base_path.strip('/')}".rstrip("/")
    return [Route(f"{prefix}/v1/{{route:path}}", answer, methods=list(HTTPMethod))]


def _body(request: Request, roots: Callable[[], Sequence[Path]], generation: int) -> replies.Body:
    route = request.path_params["route"]
    name = route.removeprefix(_PROFILE_ROUTES)
    if name == route or name not in _NAMES:
        raise ApiError(errors.NO_SUCH_ROUTE, "404 Not Found.", 404)
    if request.method not in ("GET", "HEAD"):
        raise ApiError(errors.WRONG_METHOD, "405 Method Not Allowed.", 405)

    def argument(key: str) -> str:
        return next(iter(request.query_params.getlist(key)), "")

    files = profile_files(roots(), argument("train_id"), argument("profile"), generation)
    if name == "devices":
        return replies.devices(files)
    traces = replies.DeviceTraces(files, _device_id(argument("device_id")))
    if name == "process_summary":
        return replies.process_summary(traces, generation)
    trace_type = argument("type") if generation == 2 else decoded_again(argument("type"))
    if trace_type is None:
        raise errors.invalid_value("Unquote error with strict mode")
    reply = replies.minddata_op if name == "minddata_op" else replies.queue_info
    return reply(traces, trace_type)


def _device_id(text: str) -> str:
    try:
        int(text)
    except ValueError:
        message = "Invalid parameter type. 'device_id' expect Integer type."
        raise ApiError(errors.INVALID_TYPE, message) from None
    return text


def _json(body: replies.Body, status: int) -> Response:
    headers = {"Allow": "GET, HEAD"} if status == 405 else None
    return Response(msgspec.json.encode(body), status, headers, media_type="application/json")
