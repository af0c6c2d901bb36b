"""Every heuristic over prose, in English and Chinese: values, questions, consent and claims."""
