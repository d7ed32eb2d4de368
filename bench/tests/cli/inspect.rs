//! Tests `spill-bench inspect`.

use crate::*;
use spillway::wire::{Ethernet, Mac, Opcode, Psn, RoceBuilder, ether_type};

const ANOMALIES: [&str; 4] = ["bad_icrcs", "psn_gaps", "resends", "naks"];

fn frame(opcode: u8, psn: u32, body: &[u8]) -> Vec<u8> {
    let mut builder =
        RoceBuilder::new([198, 18, 1, 1].into(), [198, 18, 2, 1].into(), 7, Psn::new(psn));
    builder.opcode = Opcode(opcode);
    Ethernet::new(Mac([2; 6]), Mac([4; 6]), ether_type::IPV4).frame(&builder.packet(body))
}

#[test]
fn a_clean_transfer_shows_no_anomalies() {
    let summary = json(&bench(&["inspect", "--json", &trace("send-write-mtu4096")]));
    assert_eq!(counts(&summary, ["packets", "roce_packets"]), [82, 82]);
    assert_eq!(counts(&summary, ANOMALIES), [0; 4]);
}

#[test]
fn a_real_go_back_n_shows_its_nak_and_resends() {
    let summary = json(&bench(&["inspect", "--json", &trace("go-back-n")]));
    assert_eq!(counts(&summary, ANOMALIES), [0, 0, 21, 1], "as counted from Wireshark's decoding");
    for figures in [&summary, &summary["flows"][0]] {
        assert_eq!(counts(figures, ["go_backs", "resent_bytes"]), [1, 86_972]);
        assert_eq!(figures["time_lost_s"], 0.07104);
    }
    let text = bench(&["inspect", &trace("go-back-n")]).stdout;
    assert!(
        String::from_utf8_lossy(&text)
            .contains("loss cost 1 go-back, 84.93 KiB sent again, and 0.071040 s")
    );
}

#[test]
fn packets_are_counted_inside_tunnels() {
    let summary = json(&bench(&["inspect", "--json", &trace("deflected-erspan2")]));
    assert_eq!(
        [&summary["roce_packets"], &summary["tunnels"]["erspan2"]].map(Json::count),
        [24, 24]
    );
}

#[test]
fn psn_wraps_reads_and_acks_are_not_counted_as_gaps_or_resends() {
    let read_of_4096 = [&[0; 12][..], &4096u32.to_be_bytes()].concat();
    let mut corrupt = frame(0x07, 10, b"data");
    corrupt[55] ^= 1;
    let frames = [
        frame(0x06, 0xff_ffff, b"data"),
        frame(0x08, 0, b"data"),
        frame(0x0c, 1, &read_of_4096),
        frame(0x06, 5, b"data"),
        frame(0x07, 9, b"a gap"),
        frame(0x07, 6, b"a resend"),
        corrupt,
        frame(0x11, 500, &[0, 0, 0, 0]),
        frame(0x11, 500, &[0x60, 0, 0, 0]),
    ];
    let summary = inspect(&frames, usize::MAX);
    assert_eq!(counts(&summary, ANOMALIES), [1; 4]);
    assert_eq!(summary["flows"].list().len(), 2);
}

#[test]
fn header_only_records_are_counted_but_not_called_corrupt() {
    let summary = inspect(&frames("deflected-vxlan"), 128);
    assert_eq!(
        counts(&summary, ["roce_packets", "cut_short", "bad_icrcs", "malformed"]),
        [24, 24, 0, 0]
    );
}

#[test]
fn the_error_names_a_file_that_is_not_a_capture() {
    let error = failure(&bench(&["inspect", concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")]));
    assert!(error.contains("Cargo.toml: the file is not a pcap or pcapng capture"), "{error}");
}
