"""What calls outside the project do, and which of them break a rule."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from trueup.flow.guards.symbols import SCRATCH, UNKNOWN, Call, Value, derived

PATH, PATHS = "pathlib.Path()", "[pathlib.Path()]"
CONTAINER = "[]"  # one of its parts may be volatile, and the others not
WRITTEN_OUT = "[...]"  # a container whose every part is in the code
COUNTING = "range()"


def _names(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?:{pattern.replace('PATH', re.escape(PATH))})$")


_TRUEUP = r"trueup\.(\w+\.)*"
CTX_CALL = _names(r"ctx\.(call|call_validated|try_validated|repair_loop)")
RETRYING = _names(r"(tenacity|stamina|retrying|retry)\.retry(\(\))?|backoff\.on_\w+\(\)")
RETRY_ITERATOR = _names(r"tenacity\.(Async)?Retrying\(\)|stamina\.retry_context\(\)")
TRANSPARENT = _names(
    r"functools\.(cache|lru_cache|wraps)(\(\))?|staticmethod|classmethod"
    rf"|contextlib\.(async)?contextmanager|{_TRUEUP}Dag\(\)\.\w+(\(\))?"
)
_POOL = r"concurrent\.futures\.\w+Executor\(\)"
MAPPING = _names(rf"map|{_POOL}\.map")
FORWARDING = _names(rf"asyncio\.to_thread|{_POOL}\.submit")

_AGENT_TASK = _names(rf"{_TRUEUP}AgentTask")
_AGENT = _names(rf"{_TRUEUP}agent")
_MODEL_CALL = _names(
    r"(openai|anthropic|groq|together|cerebras|instructor)\b.*\."
    r"(completions|responses|messages|ChatCompletion|Completion)\.(a?create|parse|stream)"
    r"|litellm\.(Router\(\)\.)?(a?(text_)?completion|a?responses|batch_completion)"
    r"|google\.(genai|generativeai)\..*\.(generate_content|send_message)(_stream|_async)?"
    r"|(ollama|cohere)\.(\w*Client\w*\(\)\.)?(chat|generate)(_stream)?"
    r"|mistralai\..*\.chat\.(complete|stream|parse)(_async)?"
    r"|boto3\.client\(\)\.(converse|converse_stream)"
    r"|langchain\w*\.(\w+\.)*(\w*Chat(?!Prompt|Message)\w+|init_chat_model)\(\)"
    r"(\.with_structured_output\(\))?\.a?(invoke|stream|batch)"
    r"|pydantic_ai\.Agent\(\)\.run(_sync|_stream)?"
    rf"|{_TRUEUP}((call|try|stream)_validated|(call|iter)_many|repair_loop|(LLMCaller\(\)\.)?call)"
)
_VOLATILE = _names(
    r"time\.(time|monotonic|perf_counter)(_ns)?|datetime\.(datetime|date)\.(now|utcnow|today)"
    r"|uuid\.uuid[1467]|secrets\.(token_\w+|choice|rand\w+)|os\.urandom"
    r"|(pendulum|arrow|pandas\.Timestamp|django\.utils\.timezone)\.(now|utcnow|today)"
    r"|random\.SystemRandom"
)
_DRAW = _names(
    r"(numpy\.)?random\.(random|rand\w*|choices?|sample|uniform|gauss|normal|getrandbits)"
)
# Each is volatile unless it is given a time or a seed at this position.
_BY_DEFAULT = {"time.strftime": 1, "random.Random": 0, "numpy.random.default_rng": 0}
_BY_DEFAULT |= {f"time.{name}": 0 for name in ("ctime", "asctime", "localtime", "gmtime")}
_SHOWING = _names(
    r"str|repr|format|int|float|round|list|tuple|json\.dumps|textwrap\.(dedent|indent|fill)"
    rf"|time\.(strftime|ctime|asctime)|{_TRUEUP}(inject|render_template|clip)"
)
_SHOWING_METHODS = ("format", "join", "replace", "substitute", "safe_substitute")
_GIVES_PATH = _names(
    r"pathlib\.(Posix|Windows)?Path(\.cwd|\.home)?|ctx\.write"
    r"|PATH\.(resolve|absolute|expanduser|with_\w+|joinpath|relative_to)"
)
SAME_FILE = _names(  # as their last argument names, or with none their receiver
    r"pathlib\.\w*Path|str|os\.(fspath|path\.(join|abspath|realpath|normpath|expanduser))"
    r"|PATH\.(resolve|absolute|expanduser|joinpath|as_posix)"
)
_GIVES_PATHS = _names(r"PATH\.(r?glob|iterdir)")
_ATTRIBUTES = {f"{PATH}.parent": PATH, f"{PATH}.parents": PATHS}
_ATTRIBUTES |= {"trueup.Dag().root": PATH, "trueup.Dag().caller": "trueup.LLMCaller()"}

_OPEN = _names(r"open|(io|codecs)\.open|aiofiles\.open")
# These take a stream as well, so only an argument that is certainly a path proves anything.
_OPEN_EITHER = _names(r"(gzip|bz2|lzma|tarfile)\.open|zipfile\.ZipFile")
_READ_EITHER = _names(
    r"(pandas|polars)\.(read|scan)_(csv|excel|parquet|feather|pickle|table|ndjson)"
    r"|numpy\.(load|loadtxt|genfromtxt|fromfile)|PIL\.Image\.open|pypdf\.PdfReader"
    r"|xml\.etree\.ElementTree\.parse|(torch|joblib)\.load"
)
_WRITE_EITHER = _names(r"numpy\.save(txt|z)?|(pandas\.\w+\(\))\.to_(csv|json|excel|parquet)")
_COPY = _names(r"shutil\.(copy|copy2|copyfile|copytree|move)|os\.(rename|replace)")


def attribute_name(owner: str, attribute: str) -> str:
    name = f"{owner}.{attribute}".removeprefix("builtins.") if owner else ""
    return _ATTRIBUTES.get(name, name)


def is_volatile(call: Call, seeded: Callable[[], bool]) -> bool:
    """Whether it reads the clock or draws at random. ``seeded`` is for the shared generator."""
    if call.name in _BY_DEFAULT:
        return len(call.given) <= _BY_DEFAULT[call.name] and not call.starred
    return bool(_VOLATILE.match(call.name) or (_DRAW.match(call.name) and not seeded()))


def result(call: Call, method: str) -> Value:
    """What a call to code that is not followed gives."""
    name, first = call.name, call.argument(0) or UNKNOWN
    if name in ("sorted", "list", "reversed", "enumerate", "zip", "dict"):
        kept = first.name == PATHS and name in ("sorted", "list", "reversed")
        fixed = all(value.name in (WRITTEN_OUT, COUNTING) for value in call.args)
        kind = PATHS if kept else WRITTEN_OUT if fixed and call.args else CONTAINER
        return derived(call.given, kind, shows=name in ("list", "dict"))
    if call.receiver.name in (CONTAINER, WRITTEN_OUT):
        whole = method in ("items", "keys", "values")
        return derived([call.receiver, *call.given], call.receiver.name * whole, shows=False)
    if name in ("range", "itertools.count"):
        over_items = any(value.name == "len()" for value in call.args)
        return derived(call.given, "" if over_items else COUNTING, shows=False)
    kind = PATH if _GIVES_PATH.match(name) else PATHS if _GIVES_PATHS.match(name) else ""
    shown = call.given if _SHOWING.match(name) or method in _SHOWING_METHODS else []
    others = derived(call.given, shows=False)
    value = derived([call.receiver, *shown, others], kind or (name and f"{name}()"))
    is_own = name.startswith(("tempfile.", "ctx.write", "os.pipe"))
    return value.marked(SCRATCH) if is_own else value


def broken(call: Call, accounted: set[str]) -> Iterator[tuple[str, str]]:
    """Each rule that a call breaks, with what to do. The node's key covers ``accounted``."""
    shown = call.name.replace(PATH, "Path").replace("()", "")
    if _MODEL_CALL.match(call.name):
        advice = "so the run cannot plan, count or resume it. Use ctx.call or ctx.call_validated."
        yield "raw-call", f"{shown} asks a model past ctx, {advice}"
    if _AGENT.match(call.name):
        advice = "so `plan` starts it too, and the run does not count it. Use @dag.agent."
        yield "raw-call", f"{shown} runs an agent past the workflow, {advice}"
    if CTX_CALL.match(call.name) or _AGENT_TASK.match(call.name):
        prompts = call.argument(0, "prompt", "messages"), call.keywords.get("system")
        if cause := derived(filter(None, prompts)).volatile:
            advice = "so no later run can replay the call. Pass the value in params, or drop it."
            yield "volatile-prompt", f"The prompt holds {cause}, {advice}"
    path, mode = _file_access(call)
    if path is None or not isinstance(mode, str) or not _is_lasting(path):
        return
    if set(mode) & set("wax+"):
        advice = (
            "so it is not atomic or owned, and `plan` does it too. Use ctx.write or ctx.effect."
        )
        yield "raw-write", f"{shown} writes a file past ctx, {advice}"
    if "r" in mode and path.leaf not in accounted:
        advice = "so an edit to it would give a stale result. Use ctx.read_text or ctx.read_bytes."
        yield "raw-read", f"{shown} reads a file past ctx in a cached node, {advice}"


def accounted_file(call: Call) -> Value | None:
    """A path of which a later read can learn nothing that the node's key lacks."""
    if call.name.startswith(("ctx.read_", "ctx.write")):
        return call.argument(0, "path")
    path, mode = _file_access(call)
    return path if str(mode).startswith(("w", "x")) else None


def _file_access(call: Call) -> tuple[Value | None, object]:
    """The file that a call touches, and the mode, as ``open`` would take it."""
    name, first = call.name, call.argument(0, "file", "filename", "path")
    if name.startswith(f"{PATH}."):
        method = name.removeprefix(f"{PATH}.")
        modes = {"read_text": "r", "read_bytes": "r", "write_text": "w", "write_bytes": "w"}
        return call.receiver, _mode(call, 0) if method == "open" else modes.get(method)
    if _OPEN.match(name):
        return first, _mode(call, 1)
    if _COPY.match(name):
        return call.argument(1, "dst"), "w"
    if first and (first.name == PATH or (isinstance(first.const, str) and ":" not in first.const)):
        if _OPEN_EITHER.match(name):
            return first, _mode(call, 1)
        return first, "r" if _READ_EITHER.match(name) else _WRITE_EITHER.match(name) and "w"
    return None, None


def _mode(call: Call, position: int) -> object:
    given = call.argument(position, "mode")
    if given is None:
        return "r"
    return given.const.partition(":")[0] if isinstance(given.const, str) else None  # as "r:xz"


def _is_lasting(path: Value) -> bool:
    """Not a temporary file, a descriptor or a device."""
    if SCRATCH in path.marks or isinstance(path.const, int) or path.name == "os.devnull":
        return False
    return not str(path.const).startswith(("/dev/", "/proc/")) and "fileno" not in path.name
