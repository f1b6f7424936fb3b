# shellcheck shell=bash
# What the pod recipes share. They need TPU, ZONE and PACKAGE.

on_every_worker() {
  gcloud compute tpus tpu-vm ssh "${TPU:?}" --zone="${ZONE:?}" --worker=all \
    --command="$(printf '%q ' "$@")"
}

# Takes the package's extras, and then any other packages.
install_on_workers() {
  on_every_worker "${PYTHON:-python3.11}" -m venv subsa-env
  on_every_worker subsa-env/bin/pip install "subsa-jax[$1] @ ${PACKAGE:?}" "${@:2}"
}
