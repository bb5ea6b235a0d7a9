/* The conduit's name. A folder from `weft gasnet` has a file of its own in this one's place. */
#ifndef WEFT_GASNET_CONFIG_H
#define WEFT_GASNET_CONFIG_H

#define GASNET_CONDUIT_NAME WEFT
#define GASNET_CONDUIT_NAME_STR "WEFT"

#endif
