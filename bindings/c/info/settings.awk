# Turns the table in docs/variables.md into rows of `{"NAME", "default"},` for main.c.
# A test holds that table to the source, so it is the one complete list of the variables.
BEGIN { FS = " *[|] *" }

# The variables that rmpi sets itself are not settings.
/^[|] `RMPI_/ && $(NF - 1) !~ /^set by / {
    initial = $(NF - 1)
    gsub(/\]\([^)]*\)|[[`]/, "", initial)
    gsub(/["\\]/, "\\\\&", initial)
    gsub(/`/, "", $2)
    # A row with several variables has a default for each, or one for all.
    count = split($2, names, ", ")
    has_each = split(initial, defaults, ", ") == count
    for (i = 1; i <= count; i++) printf "{\"%s\", \"%s\"},\n", names[i], has_each ? defaults[i] : initial
}
