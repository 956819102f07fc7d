"""MindInsight's data-preparation routes, for the scripts that still call them."""

import logging
import os
from collections.abc import Callable, Sequence
from http import HTTPMethod
from pathlib import Path, PurePath
from urllib.parse import unquote

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from ...readers.tree import File, is_within, list_tree
from . import replies

# Clients match on MindInsight's error codes and wording.
INVALID_TYPE = "50540001"
INVALID_VALUE = "50540002"
UNDECODABLE = "5054000A"
NO_SUCH_JOB = "50545005"
NO_SUCH_FOLDER = "50546083"
NO_SUCH_ROUTE = "50545001"
WRONG_METHOD = "50545002"
SYSTEM_ERROR = "50540000"


class ApiError(Exception):
    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status
        self.body = {"error_code": code, "error_msg": message}


def invalid_value(detail: str) -> ApiError:
    return ApiError(INVALID_VALUE, f"Invalid parameter value. {detail}")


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
            return _json(ApiError(SYSTEM_ERROR, "System error.").body, 500)

    prefix = f"/{base_path.strip('/')}".rstrip("/")
    return [Route(f"{prefix}/v1/{{route:path}}", answer, methods=list(HTTPMethod))]


def _body(request: Request, roots: Callable[[], Sequence[Path]], generation: int) -> replies.Body:
    route = request.path_params["route"]
    name = route.removeprefix(_PROFILE_ROUTES)
    if name == route or name not in _NAMES:
        raise ApiError(NO_SUCH_ROUTE, "404 Not Found.", 404)
    if request.method not in ("GET", "HEAD"):
        raise ApiError(WRONG_METHOD, "405 Method Not Allowed.", 405)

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
        raise invalid_value("Unquote error with strict mode")
    reply = replies.minddata_op if name == "minddata_op" else replies.queue_info
    return reply(traces, trace_type)


def _device_id(text: str) -> str:
    try:
        int(text)
    except ValueError:
        message = "Invalid parameter type. 'device_id' expect Integer type."
        raise ApiError(INVALID_TYPE, message) from None
    return text


def _json(body: replies.Body, status: int) -> Response:
    headers = {"Allow": "GET, HEAD"} if status == 405 else None
    return Response(msgspec.json.encode(body), status, headers, media_type="application/json")


def profile_files(
    roots: Sequence[Path], train_id: str, profile: str, generation: int
) -> list[File]:
    """The folder's files, then in generation 1 those of its subfolders. All lie within `roots`."""
    if not train_id or not profile:
        raise invalid_value("No profiler_dir or train_id.")
    served = tuple(Path(os.path.realpath(root)) for root in roots)
    tree, _ = list_tree(_folder(served, train_id, profile, generation), confined_to=served)
    folders = tree.walk() if generation == 1 else [tree]
    return [file for folder in folders for file in folder.files.values()]


def decoded_again(value: str) -> str | None:
    """Up to 1.5, MindInsight undid percent-quoting twice. None if the result is not UTF-8."""
    try:
        return unquote(value, errors="strict")
    except UnicodeDecodeError:
        return None


def _folder(roots: tuple[Path, ...], train_id: str, profile: str, generation: int) -> Path:
    """Clients of both generations are served: the generation only says which spelling is first."""
    again = {"train id": decoded_again(train_id), "profiler_dir": decoded_again(profile)}
    undecodable = [name for name, value in again.items() if value is None]
    spellings = [PurePath(train_id, profile)]
    if not undecodable:
        spellings.insert(generation - 1, PurePath(*map(str, again.values())))

    errors = []
    for spelling in spellings:
        try:
            return _find(roots, spelling)
        except ApiError as error:
            errors.append(error)
    if undecodable and generation == 1:
        detail = f"Unquote {undecodable[0]} error with strict mode"
        raise ApiError(UNDECODABLE, f"Url decode failed. Detail: {detail}")
    raise errors[0]


def _find(roots: tuple[Path, ...], wanted: PurePath) -> Path:
    if ".." in wanted.parts or "\0" in str(wanted):
        raise invalid_value("Invalid profiler dir")
    # Checked before anything is looked up, so that no reply tells what exists elsewhere.
    below = [(root, root / wanted) for root in roots if (root / wanted).is_relative_to(root)]
    allowed = [(root, folder) for root, folder in below if is_within(folder, roots)]
    for _, folder in allowed:
        if _is_folder(folder):
            return folder
    if len(allowed) < len(below) or (roots and not below):
        raise invalid_value("Invalid profiler dir")

    shown = allowed[0][1].relative_to(allowed[0][0]) if allowed else wanted
    if any(_is_folder(folder.parent) for _, folder in allowed):
        raise ApiError(NO_SUCH_FOLDER, f"The dir <{shown.as_posix()}> not found.")
    raise ApiError(NO_SUCH_JOB, f"Train job is not exist. Detail: {shown.parent.as_posix()}")


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 - Path.is_dir raises on a name that is too long
