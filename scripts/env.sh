# Sourced by the other scripts. Sets ROOT and PYTHON.

ROOT="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"

# Make .venv and install the project with the extras in $1, unless that is already up to date.
set_up_venv() {
    PYTHON="$ROOT/.venv/bin/python"
    local extras="${1:-}" stamp="$ROOT/.venv/installed${1:+-$1}" wanted
    wanted="$ROOT $(cat "$ROOT/pyproject.toml" "$ROOT/requirements.txt" | cksum)"
    link_sources
    [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ] || return 0
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "error: StyleVAR needs python3 to be 3.11 or newer" >&2
        exit 1
    fi
    [ -x "$ROOT/.venv/bin/pip" ] || python3 -m venv "$ROOT/.venv"
    (cd "$ROOT" && "$PYTHON" -m pip install --editable ".${extras:+[$extras]}")
    echo "$wanted" >"$stamp"
}

# Editors and mypy cannot follow the folder mapping in pyproject.toml, but they can follow links.
link_sources() {
    local links="$ROOT/.venv/links/stylevar"
    rm -rf "$links" && mkdir -p "$links"
    ln -s "$ROOT"/app/* "$ROOT"/{ckpt,configs,eval,models,train,utils} "$links"
}

# Use $PYTHON if it is set, else the active environment if it has StyleVAR, else .venv.
find_python() {
    [ -z "${PYTHON:-}" ] || return 0
    if python3 -c 'import stylevar.cli' 2>/dev/null; then PYTHON=python3; else set_up_venv; fi
}

# Become a training command, so that signals reach it. GPUS=N starts N processes.
launch() {
    find_python
    export PYTORCH_CUDA_ALLOC_CONF="${PYTORCH_CUDA_ALLOC_CONF:-expandable_segments:True}"
    if [ "${GPUS:-1}" -gt 1 ]; then
        exec "$PYTHON" -m torch.distributed.run --nproc_per_node "$GPUS" \
            --master_addr 127.0.0.1 --master_port "${MASTER_PORT:-29500}" -m -- stylevar "$@"
    fi
    exec "$PYTHON" -m stylevar "$@"
}

# launch_stage COMMAND RECIPE: with that config, the paper's data and the recipe's own folder,
# unless the flags bring another config.
launch_stage() {
    local stage="$1" recipe="$2"
    shift 2
    case " $* " in *" --config "* | *" --config="*) launch "$stage" "$@" ;; esac
    launch "$stage" --config "$ROOT/configs/$recipe.yaml" --out_dir "$ROOT/runs/$recipe" \
        --data "$ROOT/data/OmniStyle-150k" "$ROOT/data/ImagePulse" "$@"
}

# For the scripts that take PHOTOS and PAINTINGS: set those two, and move to the checkout, where
# their configs' paths start.
use_two_folders() {
    if [ $# -lt 2 ] || [ ! -d "$1" ] || [ ! -d "$2" ]; then
        echo "usage: bash $0 PHOTOS PAINTINGS, both folders of images" >&2
        exit 2
    fi
    PHOTOS="$(cd -- "$1" && pwd)" PAINTINGS="$(cd -- "$2" && pwd)"
    cd "$ROOT"
    find_python
}

stylevar() { "$PYTHON" -m stylevar "$@"; }

score() {
    stylevar eval --config configs/experiments/scoring.yaml \
        --coco_root "$PHOTOS" --wikiart_root "$PAINTINGS" "$@"
}
