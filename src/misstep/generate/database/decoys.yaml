# Collections that have nothing to do with any task, so that choosing the right one is part of it.
# The text is model-written.
recipes:
  Flatbread: Mix flour, yoghurt and a pinch of salt into a soft dough. Roll it thin and cook it in a dry pan until it blisters.
  Lentil soup: Soften an onion in oil, then add red lentils, cumin and stock. Simmer until the lentils fall apart, and finish with lemon.
  Pickled radishes: Slice the radishes and cover them with warm vinegar, sugar and salt. They are ready by the evening.
printer_help:
  Paper jams: Switch the printer off and open the rear flap. Pull the sheet out slowly, in the direction in which it was moving.
  Faint pages: Take the toner cartridge out and rock it from side to side. If the pages stay faint, replace it.
  Stuck jobs: Cancel every job in the queue, restart the printer, and send the document again.
gardening:
  Compost: Layer green waste with cardboard or dry leaves. Keep the heap damp, and turn it when its middle cools.
  Pruning roses: Cut back to a bud that faces outward, in late winter. Take out dead and crossing stems first.
  Watering: Water deeply and seldom, early in the day, so that roots grow downward.
