"""The valid ONNX forms that some TensorRT gets wrong or refuses. `targets` says which, and `passes` avoids them."""

from enum import Enum


class Flaw(Enum):
	"""Names an ONNX form to avoid. Its value says what TensorRT makes of that form."""

	GRU_STATE = "a GRU or RNN with no initial state gets float32 zeros, whatever its own type"
	LSTM_STATE = "an LSTM with no initial state gets float32 zeros, whatever its own type"
	GEMM_FACTORS = "alpha and beta of Gemm are float32, whatever its own type"
	LOG_SUM_EXP = "ReduceLogSumExp overflows, and up to 10.13 it reduces every axis if they are an input"
	LOG_SOFTMAX = "LogSoftmax is the logarithm of a softmax, which may underflow"
	SCATTER_INDICES = "a reducing ScatterElements misplaces negative indices, and those narrower than the data"
	INTEGER_EXPONENT = "Pow takes no integer exponent"
	INTEGER_BASE = "Pow takes no integer base"
	INTEGER_RELU = "Relu takes no integers"
	INT64_NEG = "Neg of int64 goes to a layer that is meant for floats"
	EINSUM_DIAGONAL = "Einsum takes no letter twice in one operand"
	EINSUM_CAPITALS = "Einsum takes no capital letters"
	INTEGER_EINSUM = "Einsum takes no integers"
	STFT_INPUTS = "STFT takes only a real signal, with a constant step and window"
	EINSUM_OPERANDS = "Einsum takes no ellipsis, no third operand and no axis that broadcasts"
	NEGATIVE_PAD = "Pad takes no constant amount below 0"
	WRAPPING_PAD = "Pad does not wrap around"
	CEIL_MODE = "a pooling's last window may start in the padding or count beyond it"
