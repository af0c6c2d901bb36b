"""Loopback stand-ins for OpenAI, Anthropic and Gemini that refuse what those vendors refuse.

    def test_a_refusal(cli, vendors):
        vendors.play = lambda conversation: Reply("I can't.", ending="refusal")
        cli.run("shop", "--model", "anthropic/claude-opus-5-5")
        assert vendors.refused == []

They share no code with Misstep's clients. Field names, events and error strings are each vendor's
interface, taken from its SDK, pydantic_ai's model profiles and public reports of its errors.
"""

from support.model_server import Http, call, script
from support.vendors.conversation import Conversation, Reply, follow_script
from support.vendors.server import Vendors

__all__ = ["Conversation", "Http", "Reply", "Vendors", "call", "follow_script", "script"]
