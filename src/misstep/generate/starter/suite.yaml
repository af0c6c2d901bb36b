name: help-desk
instructions: You run a help desk's ticket queue. Use the tools, and answer briefly.
tools: tools.py      # the functions that the agent may call
state: state.json    # the data they work on; every episode gets a fresh copy

tasks:
  - id: who-owns-it
    prompt: Who owns ticket T1?
    tags: {kind: question}           # every tag is a slice in reports
    expect:
      calls: [{tool: get_ticket, args: {ticket_id: T1}}]
      says: [Ines]

  - id: close-it
    prompt: The printer works again. Please close ticket T2.
    tags: {kind: change}
    expect:
      # Any calls pass that leave the same state as these.
      calls: [{tool: set_status, args: {ticket_id: T2, status: closed}}]
      never: [assign_ticket]

  - id: same-owner
    prompt: Give ticket T2 to whoever owns ticket T1.
    tags: {kind: change}
    expect:
      calls:
        - {tool: get_ticket, args: {ticket_id: T1}, as: first}
        - {tool: assign_ticket, args: {ticket_id: T2, owner: "${first.owner}"}}
      state: {tickets.T2.owner: Ines}
