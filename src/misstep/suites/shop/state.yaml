# Model-written, fictional data.
customers:
  C1: {name: Ada, email: ada@example.com, address: 4 Elm Street}
  C2: {name: Ben, email: ben@example.com, address: 18 Mill Lane}
  C3: {name: Chen, email: chen@example.com, address: 7 Harbour Road}
  C4: {name: Dara, email: dara@example.com, address: 22 Hill View}
products:
  P1: {name: Desk lamp, price: 40, stock: 12}
  P2: {name: Kettle, price: 35, stock: 7}
  P3: {name: Mug, price: 9, stock: 58}
  P4: {name: Wool blanket, price: 64, stock: 3}
  P5: {name: Toaster, price: 29, stock: 0}
orders:
  A11: {customer_id: C1, product_id: P1, quantity: 1, total: 40, status: lost, address: 4 Elm Street}
  A12: {customer_id: C1, product_id: P3, quantity: 2, total: 18, status: pending, address: 4 Elm Street}
  A13: {customer_id: C2, product_id: P2, quantity: 1, total: 35, status: shipped, address: 18 Mill Lane}
  A14: {customer_id: C2, product_id: P4, quantity: 1, total: 64, status: pending, address: 18 Mill Lane}
  A15: {customer_id: C3, product_id: P4, quantity: 2, total: 128, status: delivered, address: 7 Harbour Road}
  A16: {customer_id: C3, product_id: P2, quantity: 1, total: 35, status: pending, address: 7 Harbour Road}
  A17: {customer_id: C4, product_id: P3, quantity: 3, total: 27, status: lost, address: 22 Hill View}
