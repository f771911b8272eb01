//! A bridge that damages packets in a way that TCP does not notice.

use crate::Hosts;

impl Hosts {
    /// Bytes into a TCP segment, header included, at which the payload of `launcher/traffic` is surely found.
    pub const PAYLOAD: usize = 200;

    /// Makes the bridge change the byte at `offset` of each segment that carries that payload. Some bytes of a
    /// header are random, so no one value would always be a change.
    pub fn damage(&self, offset: usize) {
        let (found, changed) = (Self::PAYLOAD * 8, offset * 8);
        self.on_switch(&format!(
            "nft 'flush ruleset; add table bridge t; add chain bridge t c {{ type filter hook forward priority 0; }};
                  add rule bridge t c meta l4proto tcp @th,{found},32 0xa5a5a5a5 @th,{changed},8 0x5a @th,{changed},8 set 0 accept;
                  add rule bridge t c meta l4proto tcp @th,{found},32 0xa5a5a5a5 @th,{changed},8 set 0x5a'"
        ));
    }
}
