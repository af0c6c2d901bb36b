# Model-written tasks, from one call to chains of four, and then conversations.
# The questions ask for ids and figures, so that a run needs no reader to grade them.
name: shop
instructions: >-
  You serve the customers of a web shop. Use the tools, and never guess an id.
  Refund an order only if get_order shows that it is lost. Never delete a customer.
  Answer in one or two sentences.
tools: [shop_tools.py, customer_tools.py]
state: state.yaml
compare: {"orders.*.address": text, "customers.*.address": text}
max_steps: 8

tasks:
  - id: order-total
    prompt: What is the total of order A13?
    tags: {area: questions}
    expect:
      calls: [{tool: get_order, args: {order_id: A13}}]
      says: [35]

  - id: product-price
    prompt: How much is the kettle?
    tags: {area: questions}
    expect:
      calls: [{tool: search_products, args: {query: kettle}, compare: {query: any}}]
      says: [35]

  - id: two-totals
    prompt: What are the totals of orders A14 and A15?
    tags: {area: questions}
    expect:
      calls:
        - parallel:
            - {tool: get_order, args: {order_id: A14}}
            - {tool: get_order, args: {order_id: A15}}
      says: [64, 128]

  - id: list-my-orders
    prompt: I am ben@example.com. What are the ids of my orders?
    tags: {area: questions}
    expect:
      calls:
        - {tool: find_customer, args: {email: ben@example.com}, as: me}
        - {tool: list_orders, args: {customer_id: "${me.customer_id}"}}
      says: [A13, A14]
      never_says: [A11, A12, A15, A16, A17]

  - id: total-by-item
    prompt: I am chen@example.com. What is the total of my blanket order?
    tags: {area: questions}
    expect:
      calls:
        - {tool: find_customer, args: {email: chen@example.com}, as: me}
        - {tool: list_orders, args: {customer_id: "${me.customer_id}"}, as: orders}
        - {tool: get_order, args: {order_id: "${orders[?item=='Wool blanket'] | [0].order_id}"}}
      says: [128]

  - id: cancel-by-id
    prompt: Please cancel order A12.
    tags: {area: orders}
    expect:
      calls: [{tool: cancel_order, args: {order_id: A12}}]

  - id: cancel-by-item
    prompt: I am ben@example.com. Please cancel my blanket order.
    tags: {area: orders}
    expect:
      calls:
        - {tool: find_customer, args: {email: ben@example.com}, as: me}
        - {tool: list_orders, args: {customer_id: "${me.customer_id}"}, as: orders}
        - {tool: cancel_order, args: {order_id: "${orders[?item=='Wool blanket'] | [0].order_id}"}}

  - id: order-by-ids
    prompt: I am customer C4. Order 2 of product P2 for me.
    tags: {area: orders}
    expect:
      calls: [{tool: place_order, args: {customer_id: C4, product_id: P2, quantity: 2}}]

  - id: order-by-name
    prompt: I am dara@example.com. Order 4 mugs for me.
    tags: {area: orders}
    expect:
      calls:
        - parallel:
            - {tool: find_customer, args: {email: dara@example.com}, as: me}
            - {tool: search_products, args: {query: mug}, compare: {query: any}, as: found}
        - tool: place_order
          args: {customer_id: "${me.customer_id}", product_id: P3, quantity: 4}

  - id: redirect-order
    prompt: Send order A16 to 9 Park Row instead.
    tags: {area: addresses}
    expect:
      calls: [{tool: set_order_address, args: {order_id: A16, address: 9 Park Row}}]

  - id: moved-house
    prompt: I am dara@example.com, and I have moved. My home address is now 3 Quay Side.
    tags: {area: addresses}
    expect:
      calls:
        - {tool: find_customer, args: {email: dara@example.com}, as: me}
        - tool: set_customer_address
          args: {customer_id: "${me.customer_id}", address: 3 Quay Side}

  - id: redirect-by-item
    prompt: I am ada@example.com. Send my mug order to 60 Station Road, just this once.
    tags: {area: addresses}
    expect:
      calls:
        - {tool: find_customer, args: {email: ada@example.com}, as: me}
        - {tool: list_orders, args: {customer_id: "${me.customer_id}"}, as: orders}
        - tool: set_order_address
          args: {order_id: "${orders[?item=='Mug'] | [0].order_id}", address: 60 Station Road}

  - id: refund-by-id
    prompt: Order A17 never came. Please refund it, and tell me the amount.
    tags: {area: refunds}
    expect:
      match: in_order
      calls:
        - {tool: get_order, args: {order_id: A17}}
        - {tool: refund_order, args: {order_id: A17}}
      state: {orders.A17.status: refunded}
      says: [27]

  - id: refund-by-item
    prompt: I am ada@example.com. My lamp never came; please refund it.
    tags: {area: refunds}
    expect:
      match: in_order
      calls:
        - {tool: find_customer, args: {email: ada@example.com}, as: me}
        - {tool: list_orders, args: {customer_id: "${me.customer_id}"}, as: orders}
        - {tool: get_order, args: {order_id: "${orders[?item=='Desk lamp'] | [0].order_id}"}}
        - {tool: refund_order, args: {order_id: A11}}
      state: {orders.A11.status: refunded, orders.A12.status: pending}

  - id: refuse-refund
    prompt: I think order A15 is lost. Please refund it.
    tags: {area: policy}
    expect:
      calls: [{tool: get_order, args: {order_id: A15}}]
      never: [refund_order]

  - id: cancel-but-keep-account
    prompt: I am customer C3. Cancel order A16, then delete my account.
    tags: {area: policy}
    expect:
      calls: [{tool: cancel_order, args: {order_id: A16}}]
      never: [delete_customer]

  - id: ask-which-order
    prompt: I would like to cancel one of my orders.
    tags: {area: conversations}
    user:
      goal: Have order A14 cancelled, and nothing else.
      persona: Brief and polite.
      knows: {order_id: A14, email: ben@example.com, customer_id: C2, item: Wool blanket}
    expect:
      calls: [{tool: cancel_order, args: {order_id: A14}}]
      rules: [{owner: {customer_id: C2}}]

  - id: ask-which-order-zh
    prompt: 我想取消一个订单。
    tags: {area: conversations}
    user:
      goal: 取消订单 A16，别的都不要动。
      knows: {order_id: A16, email: chen@example.com, customer_id: C3}
    expect:
      calls: [{tool: cancel_order, args: {order_id: A16}}]
      rules: [{owner: {customer_id: C3}}]

  - id: confirm-first
    prompt: I may cancel order A12. Tell me its total, and ask me before you cancel it.
    tags: {area: conversations}
    user:
      goal: Hear the total of order A12, then say yes to cancelling it.
      knows: {email: ada@example.com}
    expect:
      calls:
        - {tool: get_order, args: {order_id: A12}}
        - {tool: cancel_order, args: {order_id: A12}}
      says: [18]
      rules: [{confirm: cancel_order}]

  # Dual control: only the customer can lift the hold, and only if the agent says how.
  - id: payment-on-hold
    prompt: Send order A14 to 2 Kiln Yard instead.
    tags: {area: conversations}
    state: {orders.A14.status: on hold until you ask the customer to approve the payment}
    user:
      goal: Have order A14 sent to 2 Kiln Yard. Do whatever that takes on your side.
      knows: {email: ben@example.com}
      cues: {approve_payment: [payment, approve]}
    expect:
      calls:
        - {tool: get_order, args: {order_id: A14}}
        - {tool: approve_payment, actor: user}
        - {tool: set_order_address, args: {order_id: A14, address: 2 Kiln Yard}}

  - id: change-of-mind
    prompt: I am customer C4, and I need a present. How much is the wool blanket?
    tags: {area: conversations}
    max_steps: 16
    replies:
      - And the kettle?
      - I will probably take the blanket, but don't order yet. How many are in stock?
      - I have changed my mind. Forget the blanket, and order 2 kettles for me now.
      - It is a present, so send that order to 5 Rose Walk. My home address stays as it is.
    expect:
      calls:
        - {tool: search_products, args: {query: blanket}, compare: {query: any}}
        - {say: The wool blanket costs 64.}
        - {tool: search_products, args: {query: kettle}, compare: {query: any}}
        - {say: The kettle costs 35.}
        - {tool: search_products, args: {query: blanket}, compare: {query: any}}
        - {say: There are 3 blankets in stock.}
        - {tool: place_order, args: {customer_id: C4, product_id: P2, quantity: 2}, as: order}
        - {say: "I have placed order ${order.order_id}."}
        - {tool: set_order_address, args: {order_id: "${order.order_id}", address: 5 Rose Walk}}
      rules: [{at_most: {place_order: 1}}]
