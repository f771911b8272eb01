/* The longest message that leaves without a rendezvous. A test of the tcp provider sets its own. */
#ifndef LONGEST_EAGER
#define LONGEST_EAGER (256 << 10)
#endif
