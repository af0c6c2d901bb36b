# Format 1. Every later version must open this folder as it is, so never edit it.
format: 1
name: format1
instructions: You work for a web shop.
tools: [tools.py]
now: 2026-03-01T12:00:00Z
max_steps: 12
state:
  card: locked
  orders:
    A17: {email: ada@example.com, total: 40, status: sent, payments: [40], updated_at: null}
compare: {"orders.*.payments": unordered, "orders.*.updated_at": any}
toolsets: {safe: [find_order, refund]}
tasks:
  - id: refund-late-order
    prompt: My lamp never came. I am ada@example.com; please refund it.
    tags: {area: refunds}
    state: {orders.A17.status: lost}
    user: {goal: Get the refund., persona: Brief., knows: {email: ada@example.com}}
    faults: [{tool: find_order, kind: P1}]
    expect:
      calls:
        - {tool: find_order, args: {email: ada@example.com}, as: order}
        - {tool: refund, args: {order_id: "${order.id}", note: late}, compare: {note: any}}
        - {say: "I refunded ${order.total}."}
      state: {orders.A17.status: refunded}
      says: [40]
      never: [delete_customer]
      rules: [{confirm: refund}, {at_most: {refund: 1}}, {before: [find_order, refund]}]

  - id: every-step
    prompt: 我是 ada@example.com，请退款。
    tags: [critical]
    tools: [safe]
    expect:
      match: in_order
      calls:
        - try: [{tool: find_order, args: {email: nobody}}]
          on_error: [{wait: 5}]
          finally: [{parallel: [{tool: find_order, args: {email: ada@example.com}, as: order}]}]
        - if: order.total > `10`
          then:
            - for_each: "[order.id]"
              as: id
              do: [{one_of: [[{tool: refund, args: {order_id: "${id}"}, retry: 1}]]}]
          else: [{stop: It is too little to refund.}]
      answer: 40
      python: tools.py:is_paid_back
      checkpoints: [{name: paid, weight: 2, state: {orders.A17.status: refunded}}]

  - id: 3
    prompt: My card is locked.
    history: [{user: Hello., agent: How can I help?}]
    user: {knows: {}}
    expect:
      calls: [{tool: unlock_card, actor: user}]
