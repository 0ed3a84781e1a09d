#!/usr/bin/env bash
# Run a command against a real, throwaway Kubernetes.
#
#   local-kubernetes.sh [--with-kubelet] -- COMMAND...
#
# Starts etcd and kube-apiserver in a temporary directory and in new network,
# mount, PID, UTS and IPC namespaces, runs COMMAND there with KUBECONFIG set
# (admin token, RBAC on), stops what it started and exits with COMMAND's status.
# The namespace has no route out: install what COMMAND needs beforehand.
# LOCAL_K8S_API_PID is the API server's process, for a test that restarts it.
#
# --with-kubelet adds containerd and a kubelet: one Node that really runs Pods,
# each with its own IP. COMMAND then also gets
#   LOCAL_K8S_NODE      the Node's name, for spec.nodeName
#   LOCAL_K8S_IMAGE     a busybox image; use it with imagePullPolicy: Never. Mount
#                       the host's /usr (hostPath) to run the host's programs in it.
#   LOCAL_K8S_HOST_IP   the address at which Pods reach servers that COMMAND starts
#   CONTAINERD_ADDRESS  for `ctr -n k8s.io images import --snapshotter native`
#
# There is no scheduler, controller manager, kube-proxy or DNS, so nothing binds
# Pods, collects owned objects or finishes deleting a Namespace. COMMAND may
# start kube-scheduler or kube-controller-manager itself.
#
# Needs Linux, root, and these on PATH or in the repository's .tools/kubernetes:
#   conda-forge: kubernetes-server kubernetes-node kubernetes-client etcd
#   Debian:      iproute2 openssl curl util-linux
#   Debian, for --with-kubelet (which also needs cgroup v1):
#                containerd runc containernetworking-plugins busybox-static
# Tested with Kubernetes 1.34, etcd 3.4, containerd 1.6 and runc 1.1.
#
# Settings:
#   LOCAL_K8S_TIMEOUT   seconds COMMAND may run (default 1800)
#   LOCAL_K8S_LOGS      directory to copy the components' logs to at the end
#   CNI_PATH            directory of the CNI plugins (default /usr/lib/cni)
#
# Own exit statuses: 2 usage, 77 this machine lacks something, 124 COMMAND timed
# out, 125 the cluster did not start.
set -euo pipefail

readonly NODE=local-node HOST_IP=10.88.0.1 POD_CIDR=10.88.0.0/24
readonly IMAGE=localhost/busybox:local PAUSE_IMAGE=localhost/pause:local
readonly API=https://127.0.0.1:6443 CNI_DIR=${CNI_PATH:-/usr/lib/cni}
self=$(readlink -f "${BASH_SOURCE[0]}")
pids=()
PATH=${self%/tests/*}/.tools/kubernetes/bin:$PATH:/usr/sbin

die() { echo "local-kubernetes: $2" >&2; exit "$1"; }

need() {
  local program
  for program; do
    command -v "$program" >/dev/null || die 77 "$program is not on PATH; see the top of this script"
  done
}

# start NAME COMMAND...: run a daemon, logging to NAME.log.
start() {
  setsid "${@:2}" </dev/null >"$dir/logs/$1.log" 2>&1 &
  pids+=($!)
}

# Stop the daemons, newest first, giving each two seconds.
stop_all() {
  local i
  for ((i = ${#pids[@]} - 1; i >= 0; i--)); do
    kill "${pids[i]}" || continue
    for _ in {1..20}; do kill -0 "${pids[i]}" || continue 2; sleep 0.1; done
    kill -KILL "${pids[i]}" || true
  done 2>/dev/null
}

# await WHAT COMMAND...: retry COMMAND for 90 seconds, or until a daemon dies.
await() {
  local deadline=$((SECONDS + 90)) pid
  until "${@:2}" >/dev/null 2>&1; do
    for pid in "${pids[@]}"; do kill -0 "$pid" 2>/dev/null || deadline=0; done
    if ((SECONDS >= deadline)); then
      tail -n 15 "$dir"/logs/*.log >&2
      die 125 "$1 did not come up"
    fi
    sleep 0.2
  done
}

# Print "MOUNT_POINT CONTROLLERS OWN_CGROUP" for each mounted cgroup hierarchy.
cgroup_hierarchies() {
  local controllers path target
  while IFS=: read -r _ controllers path; do
    if [[ $controllers ]]; then
      target=$(findmnt -nfo TARGET -t cgroup -O "$controllers") || continue
    else
      target=$(findmnt -nfo TARGET -t cgroup2) || continue
    fi
    echo "$target ${controllers:-v2} $target${path%/}"
  done </proc/self/cgroup
}

# import_image NAME CMD_JSON: wrap the busybox layer as an image and load it.
import_image() {
  local arch digest
  arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  digest=$(sha256sum "$dir/image/layer.tar" | cut -d' ' -f1)
  cat >"$dir/image/config.json" <<END
{"architecture": "$arch", "os": "linux",
 "config": {"Cmd": $2, "Env": ["PATH=/bin:/usr/local/bin:/usr/bin"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
END
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}]" \
    >"$dir/image/manifest.json"
  tar -C "$dir/image" -c manifest.json config.json layer.tar |
    ctr -n k8s.io images import --snapshotter native - >/dev/null
}

build_images() {
  local root=$dir/image/root applet
  mkdir -p "$root"/{bin,etc,usr,tmp}
  chmod 1777 "$root/tmp"
  cp "$(command -v busybox)" "$root/bin/busybox"
  for applet in $(busybox --list); do
    [[ $applet == busybox ]] || ln -s busybox "$root/bin/$applet"
  done
  ln -s usr/lib "$root/lib"
  ln -s usr/lib64 "$root/lib64"
  echo 'root:x:0:0:root:/tmp:/bin/sh' >"$root/etc/passwd"
  tar -C "$root" -cf "$dir/image/layer.tar" .
  import_image "$IMAGE" '["sh"]'
  import_image "$PAUSE_IMAGE" '["sleep", "2147483647"]'
}

# Stage 3, with --with-kubelet: in mount and cgroup namespaces of the node's own.
run_node() {
  local target controllers setting
  trap stop_all EXIT
  trap 'exit 143' TERM

  # Mounted afresh, each hierarchy shows only this run's subtree.
  umount --lazy /sys/fs/cgroup
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r target controllers _; do
    mkdir -p "$target"
    if [[ $controllers == v2 ]]; then
      mount -t cgroup2 cgroup2 "$target"
    else
      mount -t cgroup -o "$controllers" cgroup "$target"
    fi
  done <"$dir/cgroups"

  # The kubelet writes these machine-wide settings: give it plain files instead.
  for setting in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    [[ -e /proc/sys/$setting ]] || continue
    cat "/proc/sys/$setting" >"$dir/sysctl.${setting##*/}"
    mount --bind "$dir/sysctl.${setting##*/}" "/proc/sys/$setting"
  done
  # Some paths under these are hard-coded in the kubelet, containerd and CNI.
  for target in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$target"; done

  mkdir "$dir/cni"
  cat >"$dir/cni/pods.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods0",
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "$POD_CIDR", "gateway": "$HOST_IP"}]]}}]}
END
  cat >"$dir/containerd.toml" <<END
version = 2
root = "$dir/containerd"
[grpc]
address = "$CONTAINERD_ADDRESS"
[plugins."io.containerd.internal.v1.opt"]
path = "$dir/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE_IMAGE"
disable_apparmor = true
restrict_oom_score_adj = true  # a lower score needs CAP_SYS_RESOURCE
[plugins."io.containerd.grpc.v1.cri".containerd]
snapshotter = "native"
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "$CNI_DIR"
conf_dir = "$dir/cni"
END
  cat >"$dir/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$CONTAINERD_ADDRESS
authentication: {x509: {clientCAFile: $dir/tls.crt}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: $(</proc/self/oom_score_adj)
resolvConf: ""
makeIPTablesUtilChains: false
volumePluginDir: $dir/volume-plugins
podLogsDir: $dir/pod-logs
# So that a test sees a log rotated.
containerLogMaxSize: 100Ki
containerLogMonitorInterval: 3s
# A full disk must neither evict Pods nor delete images that cannot be pulled.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
END
  start containerd containerd --config "$dir/containerd.toml"
  await containerd ctr --connect-timeout 1s version
  build_images
  start kubelet kubelet --config "$dir/kubelet.yaml" --kubeconfig "$KUBECONFIG" \
    --root-dir "$dir/kubelet" --cert-dir "$dir/kubelet/pki" --node-ip "$HOST_IP"
  wait -n "${pids[@]}"
}

# Enter this run's cgroups, then stage 3. Only this process is moved.
enter_node() {
  local own
  while read -r _ _ own; do echo 0 >"$own/${dir##*/}/cgroup.procs"; done <"$dir/cgroups"
  LOCAL_K8S_STAGE=node exec unshare --mount --cgroup bash "$self"
}

# Stage 2: PID 1 of the new namespaces. When it exits, the kernel ends whatever
# is left in them, containers included.
run_cluster() {
  local token status=0
  trap 'stop_all; [[ -e $dir/started ]] || exit 125' EXIT

  echo "$NODE" >/proc/sys/kernel/hostname
  printf '127.0.0.1 localhost\n%s %s\n' "$HOST_IP" "$NODE" >"$dir/hosts"
  echo 'nameserver 127.0.0.1' >"$dir/resolv.conf"
  mount --bind "$dir/hosts" /etc/hosts
  [[ ! -e /etc/resolv.conf ]] || mount --bind "$dir/resolv.conf" /etc/resolv.conf
  ip link set lo up
  ip link add pods0 address 02:00:00:00:00:01 type bridge
  ip address add "$HOST_IP/${POD_CIDR#*/}" dev pods0
  ip link set pods0 up

  # One self-signed key pair serves TLS, signs service account tokens and
  # identifies the API server to the kubelet.
  openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=local-kubernetes \
    -addext "subjectAltName=IP:127.0.0.1,IP:$HOST_IP,DNS:localhost" \
    -keyout "$dir/tls.key" -out "$dir/tls.crt" 2>"$dir/logs/openssl.log"
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$dir/tokens.csv"
  export KUBECONFIG=$dir/kubeconfig KUBECACHEDIR=$dir/kubectl-cache
  cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
clusters: [{name: local, cluster: {server: "$API", certificate-authority: "$dir/tls.crt"}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: local, context: {cluster: local, user: admin, namespace: default}}]
current-context: local
END
  unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY

  start etcd etcd --data-dir "$dir/etcd" \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  await etcd curl -fsS --max-time 2 http://127.0.0.1:2379/health
  # The two disabled admission plugins depend on a controller manager.
  start kube-apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "$HOST_IP" --service-cluster-ip-range 10.89.0.0/16 \
    --tls-cert-file "$dir/tls.crt" --tls-private-key-file "$dir/tls.key" \
    --token-auth-file "$dir/tokens.csv" --authorization-mode RBAC \
    --service-account-issuer "$API" --service-account-key-file "$dir/tls.crt" \
    --service-account-signing-key-file "$dir/tls.key" \
    --kubelet-client-certificate "$dir/tls.crt" --kubelet-client-key "$dir/tls.key" \
    --kubelet-preferred-address-types InternalIP \
    --disable-admission-plugins ServiceAccount,TaintNodesByCondition
  export LOCAL_K8S_API_PID=${pids[-1]}
  await kube-apiserver kubectl --request-timeout 2s get --raw /readyz
  await "the default namespace" kubectl --request-timeout 2s get namespace default

  if [[ -e $dir/cgroups ]]; then
    export CONTAINERD_ADDRESS=$dir/containerd.sock
    export LOCAL_K8S_NODE=$NODE LOCAL_K8S_IMAGE=$IMAGE LOCAL_K8S_HOST_IP=$HOST_IP
    start node env LOCAL_K8S_STAGE=enter-node bash "$self"
    await "the node" kubectl wait --for condition=Ready --timeout 2s "node/$NODE"
  fi

  touch "$dir/started"
  env -u LOCAL_K8S_STAGE -u LOCAL_K8S_DIR \
    timeout --foreground --kill-after 10 "${LOCAL_K8S_TIMEOUT:-1800}" "$@" || status=$?
  exit "$status"
}

clean_up() {
  local own
  set +e
  trap '' INT TERM HUP
  if [[ $child ]]; then kill -KILL "$child"; wait "$child"; fi 2>/dev/null
  if [[ -e $dir/cgroups ]]; then
    while read -r _ _ own; do
      for _ in {1..100}; do # busy until the last process in it is gone
        [[ -d $own/${dir##*/} ]] || continue 2
        find "$own/${dir##*/}" -depth -type d -delete 2>/dev/null || sleep 0.1
      done
      echo "local-kubernetes: could not remove cgroup $own/${dir##*/}" >&2
    done <"$dir/cgroups"
  fi
  if [[ ${LOCAL_K8S_LOGS:-} ]]; then mkdir -p "$LOCAL_K8S_LOGS" && cp -r "$dir/logs/." "$LOCAL_K8S_LOGS"; fi
  rm -rf --one-file-system "$dir" 2>/dev/null || { sleep 1; rm -rf --one-file-system "$dir"; }
}

# Stage 1: check the machine, make the directory and cgroups, and clean up after.
main() {
  local with_kubelet='' status=0 controllers own
  local namespaces=(--net --mount --uts --ipc --pid --fork --kill-child --mount-proc)
  if [[ ${1:-} == --with-kubelet ]]; then with_kubelet=1; shift; fi
  [[ ${1:-} == -- && $# -ge 2 ]] || die 2 "usage: ${0##*/} [--with-kubelet] -- COMMAND..."
  shift

  ((EUID == 0)) || die 77 "must run as root"
  need etcd kube-apiserver kubectl ip openssl curl unshare setpriv
  unshare "${namespaces[@]}" true || die 77 "cannot create namespaces"
  if [[ $with_kubelet ]]; then
    need kubelet containerd ctr runc busybox
    [[ -x $CNI_DIR/bridge ]] || die 77 "no CNI plugins in $CNI_DIR"
    ! ldd "$(command -v busybox)" &>/dev/null || die 77 "busybox must be statically linked"
    [[ -w /sys/fs/cgroup/memory/cgroup.procs ]] || die 77 "--with-kubelet needs writable cgroup v1"
  fi

  child=''
  dir=$(mktemp -d -t local-k8s-XXXXXX)
  trap clean_up EXIT
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 143' TERM
  mkdir "$dir/logs"
  if [[ $with_kubelet ]]; then
    cgroup_hierarchies >"$dir/cgroups"
    while read -r _ controllers own; do
      mkdir "$own/${dir##*/}" || die 77 "cannot create a cgroup in $own"
      if [[ $controllers == *cpuset* ]]; then
        cat "$own/cpuset.cpus" >"$own/${dir##*/}/cpuset.cpus"
        cat "$own/cpuset.mems" >"$own/${dir##*/}/cpuset.mems"
      fi
    done <"$dir/cgroups"
  fi

  # In the background so that signals are handled at once. The namespaces die
  # with this process even if it is killed outright.
  env --default-signal=INT,QUIT LOCAL_K8S_STAGE=cluster LOCAL_K8S_DIR="$dir" \
    setpriv --pdeathsig KILL unshare "${namespaces[@]}" bash "$self" "$@" <&0 &
  child=$!
  wait "$child" || status=$?
  child=''
  exit "$status"
}

dir=${LOCAL_K8S_DIR:-}
case ${LOCAL_K8S_STAGE:-} in
  cluster) run_cluster "$@" ;;
  enter-node) enter_node ;;
  node) run_node ;;
  *) main "$@" ;;
esac
