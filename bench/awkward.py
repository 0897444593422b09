"""Give each named library the same awkward replies, and print what it makes of them."""

import json
import logging
import os
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from pydantic import BaseModel

# Each reply, with < and > around its objects, since DSPy wants those under a field's name.
REPLIES = {
    "clean": '<{"name": "Ada", "age": 36}>',
    "not JSON": "Here: <{name: 'Ada', age: 36,}>",
    "invalid": '<{"name": "Ada", "age": "old"}>',
    "misspelt": '<{"name": "Ada", "age": 36, "phone_numbr": "555"}>',
    "two objects": '<{"name": "Ada", "age": 36}>\n<{"name": "Bob", "age": 41}>',
    "cut": '<{"age": 36, "name": "Ada Lov',
}
BAML = """
class Contact {
  name string
  age int
  phone_number string?
}
client<llm> Stub {
  provider openai-generic
  options {
    base_url "URL"
    model "stub"
  }
}
function Get(text: string) -> Contact {
  client Stub
  prompt #"{{ text }} {{ ctx.output_format }}"#
}
"""


class Contact(BaseModel):
    name: str
    age: int
    phone_number: str | None = None


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        tools = json.loads(self.rfile.read(int(self.headers["content-length"]))).get("tools")
        self.server.requests += 1
        message = {"role": "assistant", "content": self.server.reply}
        if tools:
            function = {"name": tools[0]["function"]["name"], "arguments": self.server.reply}
            call = {"id": "1", "type": "function", "function": function}
            message |= {"content": None, "tool_calls": [call]}
        choice = {"index": 0, "message": message, "finish_reason": self.server.finish}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        head = {"id": "1", "object": "chat.completion", "created": 1, "model": "stub"}
        body = json.dumps({**head, "choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def ask_trueup(url):
    from trueup import LLMCaller, call_validated

    return call_validated(LLMCaller("openai/stub"), "Who?", Contact)


def ask_instructor(url):
    import instructor

    client = instructor.from_provider("openai/gpt-4o", base_url=url)
    return client.create(response_model=Contact, messages=[{"role": "user", "content": "Who?"}])


def ask_pydantic_ai(url):
    from pydantic_ai import Agent

    return Agent("openai-chat:gpt-4o", output_type=Contact).run_sync("Who?").output


def ask_baml(url):
    from baml_py import BamlRuntime

    runtime = BamlRuntime.from_files("stub", {"stub.baml": BAML.replace("URL", url)}, {})
    context, types = runtime.create_context_manager(), sys.modules[__name__]
    rest = (None, None, [], {}, {}, None, None)
    result = runtime.call_function_sync("Get", {"text": "Who?"}, context, *rest)
    return result.cast_to(types, types, types, False, runtime)


def ask_dspy(url):
    import dspy

    class Get(dspy.Signature):
        text: str = dspy.InputField()
        contact: Contact = dspy.OutputField()

    model = dspy.LM("openai/stub", model_type="chat", api_base=url, api_key="dummy", cache=False)
    with dspy.context(lm=model, adapter=dspy.JSONAdapter()):
        return dspy.Predict(Get)(text="Who?").contact


def ask_kigumi(url):
    from kigumi import LLMCaller, StdlibTransport, call_validated

    transport = StdlibTransport(url, "dummy", aliases={"default": "stub"})
    with tempfile.TemporaryDirectory() as folder:
        return call_validated(LLMCaller(transport, Path(folder).resolve()), "Who?", Contact)


def main(libraries, home):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    os.environ.clear()
    os.environ.update(HOME=home, OPENAI_BASE_URL=url, OPENAI_API_KEY="dummy", BAML_LOG="off")
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", PYDANTIC_AI_NO_BANNER="1")
    logging.disable()
    for library in libraries:
        ask = globals()[f"ask_{library.replace('-', '_')}"]
        opening, closing = ('{"contact": ', "}") if library == "dspy" else ("", "")
        for case, reply in REPLIES.items():
            server.reply = reply.replace("<", opening).replace(">", closing)
            server.finish, server.requests = "length" if case == "cut" else "stop", 0
            try:
                outcome = repr(ask(url))
            except Exception as error:
                outcome = type(error).__name__
            print(f"{library:12} {case:12} requests: {server.requests}  {outcome}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1:], folder)
