"""The steps of a tape. Each works on cells: one number for each row, in one state."""

(
    # Steps that read: the n-th of the literal numbers, the state's coefficients or the data's columns; or the weight.
    NUMBER,
    COEFFICIENT,
    COLUMN,
    WEIGHT,
    # Steps that write: the log-density; or the sum over rows of a * b.
    VALUE,
    TOTAL,
    ADD,
    SUBTRACT,
    MULTIPLY,
    DIVIDE,
    WEIGH,  # a * b, or zero where that is not finite
    LESS,  # comparisons give one or zero
    LESS_EQUAL,
    EQUAL,
    WHERE,
    ABSOLUTE,
    EXP,
    LOG,
    LOG1P,
    PEAK,  # a log a - a - log a!
    REST,  # log a - digamma(a)
    BEND,  # the derivative of that
    SQRT,
    SIN,
    COS,
    EXPM1,
) = range(26)

# A row of a tape: the step, then four registers (the result's and three operands'), then whether each varies by row.
CODE, TO, A, B, C, TO_VARIES, A_VARIES, B_VARIES, C_VARIES = range(9)
