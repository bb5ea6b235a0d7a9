# Packs what packaging/rpm has staged. It uses no distribution's macros, so any rpm can build it.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: weft
Version: %{weft_version}
Release: 1
Summary: One-sided communication as a system service
License: MIT OR Apache-2.0
Requires(post): systemd
Recommends: gcc
Recommends: glibc-devel

%description
A daemon on each node owns the RDMA devices or TCP links. OpenSHMEM, GASNet-EX
and ARMCI programs recompile against its library unchanged.

oshcc, oshc++ and oshrun are in /usr/lib/weft/bin.

%install
cp -a "%{staged}/." "%{buildroot}"

%post
systemd-sysusers weft.conf
ldconfig
if [ "$1" = 1 ]; then
    systemctl --no-reload enable weftd.socket weftd.service || :
fi
# An upgrade reloads the running daemon or leaves it alone, since a restart would end its jobs.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    ! systemctl --quiet is-active weftd.service || env -u WEFT_SOCKET weft reload || :
    [ "$1" != 1 ] || systemctl start weftd.socket weftd.service || :
fi

%preun
if [ "$1" = 0 ]; then
    [ ! -d /run/systemd/system ] || systemctl stop weftd.socket weftd.service || :
    systemctl --no-reload disable weftd.socket weftd.service || :
fi

%postun
ldconfig
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%files
%dir /etc/weft
%config(noreplace) /etc/weft/weftd.toml
%config(noreplace) /etc/needrestart/restart.d/weftd.service
/usr/bin/*
/usr/lib/weft
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/lib64/libweft.so.1
/usr/lib64/cmake/Weft
/usr/lib64/pkgconfig/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/doc/weft
%doc /usr/share/man/man*/*
