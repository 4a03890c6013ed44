autocast_add_program(digits SOURCES digits.c STANDARD 11)

set(learnt "accuracy (9[5-9]|100)\\.[0-9]%")
set(refused "outside the scope: ac_prelu")
add_test(NAME digits COMMAND digits "${CMAKE_CURRENT_SOURCE_DIR}/digits.csv")
set_tests_properties(digits PROPERTIES LABELS example PASS_REGULAR_EXPRESSION
    "off: ${learnt}.*->  f32.*bf16: ${learnt}.*->  bf16.*${refused}.* f16: ${learnt}.*->  f16.*${refused}")
