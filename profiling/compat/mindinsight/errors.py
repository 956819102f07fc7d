"""MindInsight's error replies. Clients match on the codes and the wording."""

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
