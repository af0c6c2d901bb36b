"""The names of GTA's tools, and the categories that its metrics go by."""

PERCEPTION, OPERATION, LOGIC, CREATIVITY = "p", "o", "l", "c"  # as the metrics' names have them

# For each category, Atomic's tools and then those that Workflow adds.
_NAMES = {
    PERCEPTION: (
        "OCR ImageDescription RegionAttributeDescription TextToBbox",
        "ImageQualityTest SoundCharacteristicExtraction VideoDescription VideoObjectDetection "
        "VideoOCR SpeechToText",
    ),
    OPERATION: (
        "DrawBox AddText GoogleSearch",
        "AudioClipTool CsvFileGenerator DocxFileGenerator PdfFileGenerator PptxFileGenerator "
        "XlsxFileGenerator HtmlFileGenerator NoiseReduction PitchShifting ReadCSV ReadDOCX "
        "ReadPDF ReadPPTX ReadXLSX VideoClip AddTextVideoTool",
    ),
    LOGIC: (
        "Calculator Solver Plot MathOCR CountGivenObject",
        "Prover",
    ),
    CREATIVITY: (
        "TextToImage ImageStylization",
        "TextToVideoTool",
    ),
}

CATEGORIES = tuple(_NAMES)
ATOMIC_CATEGORY = {name: key for key, (own, _) in _NAMES.items() for name in own.split()}
CATEGORY = {name: key for key, groups in _NAMES.items() for name in " ".join(groups).split()}
WORKFLOW_TOOLS = tuple(name for name in CATEGORY if name != "TextToBbox")
IMAGE_MAKERS = frozenset({"DrawBox", "AddText", "Plot", "TextToImage", "ImageStylization"})
