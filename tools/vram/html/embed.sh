#!/bin/sh
# Prints C that defines each ASCII file as a string: page.css becomes page_css.
set -eu
echo '#include "html/embedded.h"'
for file; do
    echo "const char $(basename "$file" | tr . _)[] = {"
    od -An -v -td1 "$file" | sed 's/[0-9][0-9]*/&,/g'
    echo '0};'
done
