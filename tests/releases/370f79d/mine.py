from cclsweep import Suite, invalid, known_failure, quarantine

main = Suite(
    "main",
    axes={
        "op": ["all_gather"],
        "mesh": ["1x2"],
        "shape": [(32, 32), (32, 64), (32, 96), (32, 128)],
        "dtype": ["bfloat16", "int32"],
    },
    rules=[
        invalid("too wide", when=lambda shape, dtype: shape[1] == 128 and dtype == "int32"),
        quarantine("takes the machine down", when=lambda shape, dtype: shape[1] == 96 and dtype == "int32"),
        known_failure("zeros", matching="wrong data", strict=False, issue="a/b#1", when=lambda shape: shape[1] == 64),
    ],
)
vast = Suite("vast", axes={name: range(100) for name in "abcdef"}, run=lambda: None)
