"""The names of GTA's tools, and the categories that its metrics go by."""

# For each category, Atomic's tools and then those that Workflow adds.
_NAMES = {
    "p": (  # perception
        "OCR ImageDescription RegionAttributeDescription TextToBbox",
        "ImageQualityTest SoundCharacteristicExtraction VideoDescription VideoObjectDetection "
        "VideoOCR SpeechToText",
    ),
    "o": (  # operation
        "DrawBox AddText GoogleSearch",
        "AudioClipTool CsvFileGenerator DocxFileGenerator PdfFileGenerator PptxFileGenerator "
        "XlsxFileGenerator HtmlFileGenerator NoiseReduction PitchShifting ReadCSV ReadDOCX "
        "ReadPDF ReadPPTX ReadXLSX VideoClip AddTextVideoTool",
    ),
    "l": (  # logic
        "Calculator Solver Plot MathOCR CountGivenObject",
        "Prover",
    ),
    "c": (  # creativity
        "TextToImage ImageStylization",
        "TextToVideoTool",
    ),
}

CATEGORIES = tuple(_NAMES)
ATOMIC_CATEGORY = {name: key for key, (own, _) in _NAMES.items() for name in own.split()}
CATEGORY = {name: key for key, groups in _NAMES.items() for name in " ".join(groups).split()}
WORKFLOW_TOOLS = tuple(name for name in CATEGORY if name != "TextToBbox")
IMAGE_MAKERS = frozenset({"DrawBox", "AddText", "Plot", "TextToImage", "ImageStylization"})
