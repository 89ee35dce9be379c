/* Rank 0 reads all of standard input and prints its length and sum. The others find theirs empty. */
#include "check.h"

int main(void) {
    start();
    long bytes = 0, sum = 0;
    for (int byte; (byte = getchar_unlocked()) != EOF; bytes++) sum += byte;
    if (rank == 0) printf("%ld bytes sum to %ld\n", bytes, sum);
    else CHECK_EQ(bytes, 0);
    return finish();
}
