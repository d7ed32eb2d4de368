#!/bin/dash
# shellcheck shell=dash
# A guest's first process.

export PATH=/bin:/sbin
busybox mkdir -p /dev /etc /proc /run /sbin /sys /tmp
/bin/busybox --install -s /sbin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
exec </dev/ttyS0 >/dev/ttyS0 2>&1

# The lab normally ends its guests. If it fails to, this powers the guest off after an hour.
(sleep 3600 && poweroff -f) &

# `ip rule ... ipproto udp` looks the name up here.
echo 'udp 17 UDP' >/etc/protocols
echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
modprobe -q virtio_pci
modprobe -q vmxnet3
modprobe -q igb
modprobe virtio_net
exec console "$?"
