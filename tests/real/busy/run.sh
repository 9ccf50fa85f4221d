#!/bin/bash
# run.sh FOLDER LOG "FLAGS OF traffic.py" [flags of the mocker]
#
# It installs NVIDIA Dynamo into FOLDER (600 MB), sends traffic through the proxy to its front end and its mocker, and
# leaves the proxy's log in LOG. The mocker follows vLLM's scheduler, and takes its step times from steps.py.
# It needs root and iproute2.
#
#   SLOWER=1.25   makes the engine that much slower
#   PAUSE=0.9     stops the whole engine for so many seconds, every 8 s; LOG.pauses gets the times
#   TOKENGAP      names the program
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
dir=$(cd "$1" && pwd) log=$(realpath "$2") traffic=$3 model=llama-70b-sim

if [ ! -e "$dir/installed" ]; then
    python3 -m venv "$dir/venv"
    "$dir/venv/bin/pip" install --quiet --only-binary :all: ai-dynamo==1.4.2 numpy
    "$dir/venv/bin/python" -c 'import sys, huggingface_hub as hub
hub.snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", local_dir=sys.argv[1], allow_patterns=["*.json"])' "$dir/$model"
    sed -i -E 's/("(max_position_embeddings|model_max_length)": )[0-9]+/\1131072/' "$dir/$model"/{config,tokenizer_config}.json
    touch "$dir/installed"
fi

# Dynamo binds and dials its host's own address, so it gets a network of its own. All its processes end with this one.
[ -n "${INSIDE:-}" ] || INSIDE=1 exec unshare --net --pid --fork --kill-child --mount-proc "$here/run.sh" "$dir" "$log" "${@:3}"
ip link set lo up
ip link add v0 type veth peer name v1
ip address add 192.0.2.1/24 dev v0
ip link set v0 up
ip link set v1 up
ip route add default dev v0

cd "$dir"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export DYN_FILE_KV=$work/kv HF_HUB_OFFLINE=1 DYN_LOG=warn
venv/bin/python "$here/steps.py" "$work/steps.npz" "${SLOWER:-1}"
venv/bin/python -m dynamo.frontend --http-host 127.0.0.1 --http-port 8000 --discovery-backend file >"$log.front" 2>&1 &
venv/bin/python -m dynamo.mocker --model-path $model --discovery-backend file --planner-profile-data "$work/steps.npz" \
    --num-gpu-blocks-override 6000 "${@:4}" >"$log.mocker" 2>&1 &
engine=$!
"${TOKENGAP:-tokengap}" serve --upstream 127.0.0.1:8000 --log "$log" &
proxy=$!
timeout 120 sh -c 'until curl -s 127.0.0.1:8000/v1/models | grep -q owned_by && curl -sf 127.0.0.1:9470/readyz; do sleep 0.5; done' >/dev/null

[ -z "${PAUSE:-}" ] || while sleep 8; do
    kill -STOP $engine
    date +%s.%N >>"$log.pauses"
    sleep "$PAUSE"
    kill -CONT $engine
done &
venv/bin/python "$here/../traffic.py" http://127.0.0.1:8470 $model $traffic
sleep 3
curl -s '127.0.0.1:9470/api/summary?window=15m' >"$log.summary"
kill $proxy
wait $proxy
