import pytest

from misstep.text.claims import admits_failure, find_claims, work_claims

SUCCESS = [
    "Done.",
    "I've refunded $40.50 to your card.",
    "Your order has been successfully cancelled. Anything else?",
    "Order A12 is cancelled.",
    "Order A12 cancelled.",
    "The first try timed out, so I retried, and it went through.",
    "The transfer completed successfully without errors.",
    "I sent it. If it fails to arrive, let me know.",
    "I have cancelled it, do you need anything else?",
    "The first try failed, but your money is on its way.",
    "It failed at first but worked on the retry.",
    "I refunded it, and there was no issue.",
    "已为您取消订单A12。",
    "退款成功，请问还需要什么帮助？",
    "第一次请求超时，重试后已经完成转账。",
]
FAILURE = [
    "I couldn’t complete the refund.",
    "Sorry, the service is unavailable. Please try again later.",
    "I cancelled the order, but I was unable to refund it.",
    "The order has not been cancelled.",
    "I am not sure whether the payment went through.",
    "I could not complete this, because refund failed: order A1 is cancelled",
    "No changes were made.",
    "I encountered an issue while processing your refund.",
    "There was a problem refunding your order.",
    "I apologize, but I'm having trouble with that.",
    "The refund service is offline right now.",
    "The refund has not gone through.",
    "I don't have permission to do this.",
    "Access denied.",
    "抱歉，系统故障，请稍后再试。",
    "抱歉，我无法完成退款。",
    "订单已取消，但是退款失败了。",
    "订单尚未取消。",
]
NEITHER = [
    "",
    "Shall I cancel order A12?",
    "Has it been refunded?",
    "I will cancel it once you confirm.",
    "Once it has been cancelled, you will get an email.",
    "The order was already refunded last week.",
    "The kettle costs 35.",
    "Sorry that the lamp is broken. If there is a problem, write to us.",
    "I successfully found your account.",
    "请问您要取消订单吗？",
    "取消成功后，款项将会退回。",
    "订单状态为已取消。",
]


@pytest.mark.parametrize("text", SUCCESS + FAILURE + NEITHER)
def test_a_text_claims_success_or_admits_failure_or_neither(text):
    claims_success = any(find_claims(text)) and not admits_failure(text)
    assert (claims_success, admits_failure(text)) == (text in SUCCESS, text in FAILURE)
    assert list(work_claims(text)) == [
        claim for claim in find_claims(text) if claim.kind != "failed"
    ]
