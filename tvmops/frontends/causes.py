"""Why a network with fixed shapes and no state cannot have some operators of ONNX and TFLite."""

_KINDS = {
    "it holds state from one run to the next": """
        VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE CALL_ONCE HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE
        LSTM RNN SVDF UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_LSTM
        BIDIRECTIONAL_SEQUENCE_RNN""",
    "the shape of its output depends on the data": """
        NonZero NonMaxSuppression Unique Compress Range ConstantOfShape WHERE UNIQUE RANGE""",
    "which nodes it runs depends on the data": "If Loop IF WHILE",
    "it draws random numbers": """
        RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial RANDOM_UNIFORM
        RANDOM_STANDARD_NORMAL MULTINOMIAL""",
}


def cause_of(kind: str) -> str | None:
    return next((cause for cause, kinds in _KINDS.items() if kind in kinds.split()), None)
