"""The stand-in for OpenAI, which has two protocols."""

from support.vendors.openai.chat import answer_chat
from support.vendors.openai.responses import answer_responses
from support.vendors.openai.rules import HOSTS, KEY, MODELS, PREFIX, error

ROUTES = {"/chat/completions": answer_chat, "/responses": answer_responses}

__all__ = ["HOSTS", "KEY", "MODELS", "PREFIX", "ROUTES", "error"]
