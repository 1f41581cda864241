#!/bin/sh
# Print the path of an interpreter of the version in .python-version, or one line on what to install.
required=$(cat "$(dirname "$0")/../.python-version")

list_candidates() {
    if [ -n "${PYTHON:-}" ]; then
        echo "$PYTHON"
        return
    fi
    printf '%s\n' "python$required" python3 python
    uv python find --no-project --system "$required"
    echo "$(pyenv prefix "$required")/bin/python"
}

list_candidates 2>/dev/null | {
    while read -r candidate; do
        version=$("$candidate" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
        if [ "$version" = "$required" ]; then
            exec "$candidate" -c 'import sys; print(sys.executable)'
        fi
    done
    echo "streamica needs Python $required: install it (uv python install $required), or pass its path as in make PYTHON=/path/to/python$required." >&2
    exit 1
}
