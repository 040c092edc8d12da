from cclsweep import Suite, invalid, known_failure, quarantine

main = Suite(
    "main",
    {"op": ["all_gather"], "mesh": ["1x2"], "shape": [(32, 32), (32, 64)], "dtype": ["bfloat16", "float32", "int32"]},
    [
        invalid("too wide", when=lambda shape, dtype: (shape, dtype) == ((32, 64), "int32")),
        known_failure("float32 is cut", matching="wrong data", when=lambda dtype: dtype == "float32", strict=False),
        quarantine("it hangs", when=lambda shape, dtype: (shape, dtype) == ((32, 32), "int32")),
    ],
)
