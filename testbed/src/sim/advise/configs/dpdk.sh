# shellcheck shell=sh disable=SC2154
# DPDK shares an mlx5 NIC with the kernel. Any other NIC goes to vfio-pci, and a tap takes its name.
# This part has not run on a physical NIC, and does not outlast a reboot.
dpkg --status spillway-dpdk >/dev/null
devices=
for iface in $ifaces; do
  nic=$(readlink -ev "/sys/class/net/$iface/device")
  numa=$(cat "$nic/numa_node")
  if [ "$(basename "$(readlink "$nic/driver")")" != mlx5_core ]; then
    ip link set dev "$iface" down
    modprobe vfio-pci
    dpdk-devbind.py --bind vfio-pci "${nic##*/}"
    ip tuntap add "$iface" mode tap
    devices="$devices\"${nic##*/}\", "
  fi
done
echo "$huge_pages" >"/sys/devices/system/node/node$((numa < 0 ? 0 : numa))/hugepages/hugepages-2048kB/nr_hugepages"
